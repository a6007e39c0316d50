"""The only code that imports pynvml. It runs in the pollers, never in the parent."""
