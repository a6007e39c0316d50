"""What the workers' fork server imports: torch, without touching CUDA, or else the reason."""

from contextlib import suppress
from pathlib import Path

from gpu_fryer.errors import FindingError
from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.records.codes import Code

_import_error = None
try:
    from gpu_fryer_kernels import worker
except Exception as error:
    _import_error = error


def serve(channel: ParentChannel) -> None:
    if _import_error:
        raise FindingError(Code.WRONG_TORCH_BUILD, f"torch could not be imported: {_import_error}")
    # So that the kernel takes a worker before it takes the supervisor.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker.serve(channel)
