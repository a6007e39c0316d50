"""Slurm's commands, and the hook that drains a node and returns it to service."""
