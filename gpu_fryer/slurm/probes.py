"""What the hook runs on its node, each in a process of its own and with the hook's settings."""

import io
import os
import subprocess
import sys
from typing import NamedTuple

from gpu_fryer.errors import BadCommand
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.logs.reader import Reader
from gpu_fryer.output.text import drill_mark
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.verdict.judge import conclude

_DEFAULTS = {"GPU_FRYER_STATE_DIR": "/var/lib/gpu-fryer", "GPU_FRYER_DURATION": "10"}
# The hook itself chooses the GPUs and the output.
_NOT_INHERITED = {
    "CUDA_VISIBLE_DEVICES",
    *(f"GPU_FRYER_{name}" for name in ("GPUS", "QUIET", "FORMAT", "ALLOW_BUSY")),
}
_CUDA_WAIT_S = 20


class Result(NamedTuple):
    evidence: Evidence
    findings: list[Finding]
    mark: str


def _environment(**more: str) -> dict[str, str]:
    inherited = {name: text for name, text in os.environ.items() if name not in _NOT_INHERITED}
    return _DEFAULTS | inherited | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | more


def _run(*words: str, **variables: str) -> Result:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "gpu_fryer", *words, "--json"],
        env=_environment(**variables),
        capture_output=True,
    )
    if not done.stdout:
        raise BadCommand(
            done.stderr.decode(errors="replace").strip() or "gpu-fryer printed nothing"
        )
    (parsed,) = Reader("its output").runs(io.BufferedReader(io.BytesIO(done.stdout)))
    verdict = conclude(parsed.evidence).verdict
    return Result(
        parsed.evidence, verdict.findings, drill_mark(verdict.simulated, verdict.injected)
    )


def status(state_dir: str | None = None) -> Result:
    return _run("status", *(["--state-dir", state_dir] if state_dir else []))


def burn(uuids: list[str] | None) -> Result:
    """Sensors that were silent for a while, and answered again, are left out of its findings."""
    chosen = {"CUDA_VISIBLE_DEVICES": ",".join(uuids), "GPU_FRYER_EXPECT_GPUS": ""} if uuids else {}
    result = _run("--skip-busy", **chosen)
    if any(code is Code.SENSORS_SILENT for _, code in result.evidence.incidents):
        return result
    return result._replace(
        findings=[f for f in result.findings if f.code is not Code.SENSORS_SILENT]
    )


def cuda_starts() -> bool:
    """Without torch, and without a context, so it is safe on a busy node."""
    code = "import ctypes, sys; sys.exit(bool(ctypes.CDLL('libcuda.so.1').cuInit(0)))"
    probe = subprocess.Popen(
        [sys.executable, "-c", code],
        env=_environment(),
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    try:
        return probe.wait(_CUDA_WAIT_S) == 0
    except subprocess.TimeoutExpired:
        probe.kill()  # it may be stuck in the driver, so it is not waited for
        return False
