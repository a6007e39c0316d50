"""What is particular to NVIDIA's driver: NVML, CUDA's errors and the Xid catalog."""
