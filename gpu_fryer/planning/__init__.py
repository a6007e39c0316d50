"""What a run will do: its GPUs, memory, precisions and schedule. No I/O."""
