"""What is stored: the event stream, its closing lines and the findings' codes."""
