"""The deadlines of `gpu-fryer network`, in seconds."""

JOIN_S = 45.0
# torch can take long to import, and CUDA to start.
START_S = 60.0
# Beyond a node's own deadline, before rank 0 gives it up.
SPARE_S = 10.0
TRANSFER_S = 1.5


def transfer_limit_s(all_rails: bool, simulated: bool) -> float:
    """NCCL needs some seconds to connect its ranks, and longer for many."""
    return (60 if all_rails else 20) / (2 if simulated else 1)
