"""A verdict in one line: for Nagios, node-problem-detector, a drain reason or a pod's message."""

from datetime import timedelta
from functools import partial
from pathlib import Path

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.files import is_stream
from gpu_fryer.output import summary, text
from gpu_fryer.output.sink import Sink, Warn
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Conclusion, Finding, Verdict

NAGIOS_UNKNOWN = 3
_NAGIOS_STATES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
_NAGIOS_BYTES = 300
_NPD_BYTES = 80
_VERDICT_BYTES = 500
_FAULT_BYTES = 160


def nagios_code(verdict: Verdict) -> int:
    if verdict.status == "healthy":
        # A user's crashed job is no reason to call anyone.
        return int(any(finding.code is not Code.APPLICATION_XID for finding in verdict.findings))
    return 2 if verdict.status == "unhealthy" else NAGIOS_UNKNOWN


def npd_code(verdict: Verdict) -> int:
    return {"healthy": 0, "unhealthy": 1, "inconclusive": 2}[verdict.status]


def _last_burn(verdict: Verdict) -> str:
    """That of the GPU which has gone longest without a pass."""
    burns = [gpu.last_burn for gpu in verdict.gpus if gpu.last_burn]
    if len(burns) < len(verdict.gpus):
        return "not all have a burn on record"
    last = max(burns, key=lambda burn: (burn.status != "healthy", burn.age_s))
    cleared = " (since cleared)" if last.status == "unhealthy" else ""
    return f"last burn {last.status}{cleared}, {timedelta(seconds=last.age_s)} ago"


def _one_line(verdict: Verdict) -> str:
    notice = text.drill_mark(verdict.simulated, verdict.injected)
    if not verdict.findings:
        return f"{notice}{len(verdict.gpus)} GPU(s) healthy; {_last_burn(verdict)}"
    worst = verdict.findings[0]
    others = [finding for finding in verdict.findings[1:] if finding.severity == worst.severity]
    more = f" (+{len(others)} more)" if others else ""
    return f"{notice}{text.who(worst)} {worst.code.value}{more}: {worst.message}"


def _line(words: str, most_bytes: int) -> bytes:
    return text.encode([text.cut(words, most_bytes - 1)])


def nagios_line(conclusion: Conclusion, evidence: Evidence) -> bytes:
    state = _NAGIOS_STATES[nagios_code(conclusion.verdict)]
    # Nagios reads what follows a bar as performance data.
    return _line(f"GPU {state} - {_one_line(conclusion.verdict)}".replace("|", "/"), _NAGIOS_BYTES)


def npd_line(conclusion: Conclusion, evidence: Evidence) -> bytes:
    return _line(_one_line(conclusion.verdict), _NPD_BYTES)


def fault_line(finding: Finding) -> str:
    """For a drain's reason: the GPU, the fault and the card's serial number."""
    whose = "" if finding.gpu_idx is None else f"GPU {finding.gpu_idx} "
    what = (
        finding.message
        if finding.code is Code.FAILED_EARLIER
        else f"{finding.code.value}: {finding.message}"
    )
    serial = f" [serial {finding.serial}]" if finding.serial else ""
    return whose + text.cut(what, _FAULT_BYTES) + text.printable(serial)


def verdict_line(verdict: Verdict) -> bytes:
    worst = [f": {finding.message}" for finding in verdict.findings[:1] if verdict.exit_code]
    return _line(summary.banner(verdict) + "".join(worst), _VERDICT_BYTES)


class VerdictFile(Sink):
    """It is written in place, as a pod's termination message is a mount that cannot be replaced."""

    def __init__(self, path: Path, warn: Warn) -> None:
        super().__init__(f"the verdict file {path}", warn)
        self._path = path

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        self.submit(partial(self._write, verdict_line(conclusion.verdict)))

    def _write(self, line: bytes) -> None:
        with self._path.open("ab" if is_stream(self._path) else "wb") as file:
            file.write(line)
