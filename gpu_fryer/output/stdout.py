"""What goes to stdout in each format, and the exit code that its reader expects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output import live_text, one_line, summary, text
from gpu_fryer.output.sink import Sink, Warn, is_routine, write_all
from gpu_fryer.records.base import Tagged
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Conclusion, Verdict
from gpu_fryer.records.events import Observation
from gpu_fryer.records.network_events import RailTest

# Warnings about a change. The others would be the same every night.
_CHANGES = {Code.GPU_GONE, Code.DRIFTED, Code.NEW_ERRORS}


def json_line(event: Tagged) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def json_lines(conclusion: Conclusion, evidence: Evidence) -> bytes:
    return b"".join(map(json_line, conclusion))


@dataclass(frozen=True)
class Format:
    closing: Callable[[Conclusion, Evidence], bytes]
    live: Callable[[Observation], bytes] = lambda event: b""
    exit_code: Callable[[Verdict], int] = lambda verdict: verdict.exit_code


FORMATS = {
    "text": Format(
        closing=lambda conclusion, evidence: text.encode(summary.lines(conclusion, evidence)),
        live=lambda event: text.encode(live_text.lines(event)),
    ),
    "json": Format(json_lines, json_line),
    "nagios": Format(one_line.nagios_line, exit_code=one_line.nagios_code),
    "npd": Format(one_line.npd_line, exit_code=one_line.npd_code),
}
# For `status`, whose few events are all in its summary.
SUMMARY_ONLY = Format(FORMATS["text"].closing)
NETWORK_TEXT = Format(
    SUMMARY_ONLY.closing,
    lambda event: FORMATS["text"].live(event) if isinstance(event, RailTest) else b"",
)


def _if_wrong(conclusion: Conclusion, evidence: Evidence) -> bytes:
    verdict = conclusion.verdict
    wrong = verdict.status != "healthy" or any(f.code in _CHANGES for f in verdict.findings)
    return (
        text.encode(summary.brief(conclusion, evidence)) if wrong and not verdict.skipped else b""
    )


QUIET = Format(_if_wrong)


class Printer(Sink):
    def __init__(self, form: Format, warn: Warn) -> None:
        super().__init__("standard output", warn)
        self._form = form

    def notice(self, event: Observation, evidence: Evidence) -> None:
        if shown := self._form.live(event):
            self.submit(partial(write_all, 1, shown), is_routine(event))

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        self.submit(partial(write_all, 1, self._form.closing(conclusion, evidence)))
