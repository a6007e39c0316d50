"""What the rules need to know about a run, in constant memory."""
