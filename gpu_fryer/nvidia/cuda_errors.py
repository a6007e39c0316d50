"""What an error from torch says about the GPU. Pure: torch gives the cause only as text."""

from gpu_fryer.records.codes import Code

_SIGNS = {
    Code.CUDA_FAULT: (
        "uncorrectable",
        "illegal memory access",
        "illegal instruction",
        "misaligned address",
        "launch failure",
        "hardware stack error",
        "invalid program counter",
        "global/shared address space",
        "or a hardware error",
    ),
    Code.NOT_ENOUGH_MEMORY: (
        "out of memory",
        "allocate memory",
        "cublas_status_alloc_failed",
        "nvml_success == r internal assert",  # torch 2.11 out of memory on MIG, in a container
    ),
    Code.FABRIC_NOT_READY: ("error 802", "system not yet initialized"),
    Code.NO_DRIVER: ("found no nvidia driver", "stub library"),
    Code.WRONG_TORCH_BUILD: (
        "not compiled with cuda",
        "is too old",
        "driver version is insufficient",
        "error 803",
        "error 804",
        "no kernel image",
        "cublas_status_arch_mismatch",
        "cublas_status_not_supported",
    ),
    Code.GPU_BUSY: ("busy or unavailable",),
}


# In a collective, these can come from either end of a link.
_OF_A_LINK = ("peer gpu memory", "nvlink")


def is_own_fault(text: str) -> bool:
    """For an error in a collective: whether it can only be this GPU's."""
    of_a_link = any(sign in text.lower() for sign in _OF_A_LINK)
    return not of_a_link and classify(text, under_load=False) is Code.CUDA_FAULT


def classify(text: str, under_load: bool) -> Code | None:
    """None if the error is not CUDA's. Before the load, an unknown one is not the GPU's fault."""
    text = text.lower()
    for code, signs in _SIGNS.items():
        if any(sign in text for sign in signs):
            return code
    if under_load:
        return Code.CUDA_FAULT if "cuda error" in text or "cublas_status" in text else None
    return Code.CUDA_UNAVAILABLE if "cuda" in text or "cublas" in text else None
