"""The device that a worker runs on: a real GPU, or one simulated on the CPU."""
