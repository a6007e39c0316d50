"""Taking a Slurm node out of service and putting it back: the hook, and `accept`."""
