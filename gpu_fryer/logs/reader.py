"""From lines to runs, a line at a time."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader, RawIOBase
from typing import cast

import msgspec

from gpu_fryer.errors import BadCommand
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.logs.labels import UNLABELLED, LogLabels
from gpu_fryer.logs.split_lines import SplitLineJoiner
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Problems, Results, Verdict
from gpu_fryer.records.events import SCHEMA, DetectedGpus, Incident, Observation, Progress
from gpu_fryer.records.schema import FIRST_BYTES, Line, Versioned
from gpu_fryer.units import MIB, size_text

MAX_LINE_BYTES = MIB
# A captured log can start with a container's banner. A file with more than this is no record.
_MAX_PREAMBLE_BYTES = 4 * MIB
_BUFFER_BYTES = MIB // 16
_GZIP, _SNIFF_BYTES = b"\x1f\x8b", 512
_FROM_A_LAUNCHER = re.compile(rb"\S+: \S+: ")
_CLOSING = (Results, Problems, Verdict)
_QUOTE, _BRACE = b'"{'
_DECODER: "msgspec.json.Decoder[Line]" = msgspec.json.Decoder(Line)


class NotARecord(BadCommand):
    def __init__(self, message: str, is_text: bool = True) -> None:
        super().__init__(message)
        self.is_text = is_text


class _Header(msgspec.Struct):
    """The part of the first line that every version of the format keeps."""

    run: Versioned


@dataclass
class ParsedRun:
    """One run. A node that a shared log names, but that began no run, has no evidence."""

    label: str
    evidence: Evidence = field(default_factory=Evidence)
    watch: Callable[[Observation], None] | None = None
    last_lines: list[str] = field(default_factory=list)
    lacks_its_start: bool = False
    follows_a_cut: bool = False

    def add(self, event: Observation) -> None:
        self.evidence.add(event)
        if self.watch:
            self.watch(event)


class Reader:
    """Yields each run as it ends. The events of the first one to begin go to `first`."""

    def __init__(self, name: str, first: ParsedRun | None = None) -> None:
        self._name, self._first = name, first or ParsedRun("")
        self._open: dict[bytes, ParsedRun] = {}
        self._labels = LogLabels()
        self._began = self._labels.began
        self._startless: set[bytes] = set()

    def runs(self, file: BufferedReader) -> Iterator[ParsedRun]:
        file = BufferedReader(cast(RawIOBase, file), _BUFFER_BYTES)
        try:
            if file.peek(2).startswith(_GZIP):
                file = cast(BufferedReader, gzip.GzipFile(fileobj=file))
            if 0 in file.peek(_SNIFF_BYTES)[:_SNIFF_BYTES]:
                what = "it is not UTF-8 text, and may be an archive or UTF-16"
                raise NotARecord(f"{self._name} is not a gpu-fryer record: {what}", is_text=False)
            yield from self._runs(file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            what = f"{self._name} is a damaged gzip file: {error}"
            if not self._began:
                raise BadCommand(what) from error
            # What was read may show a fault. What is lost may have held other runs.
            for parsed in list(self._unfinished()) or [ParsedRun("")]:
                parsed.add(Incident(None, Code.RECORD_DAMAGED, what))
                yield parsed

    def _runs(self, file: BufferedReader) -> Iterator[ParsedRun]:
        line, preamble_bytes, began = b"", 0, self._began
        pieces = SplitLineJoiner(MAX_LINE_BYTES)
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            if _QUOTE not in line and 0 not in line and self._amid_an_unlabelled_run():
                if _FROM_A_LAUNCHER.match(line):
                    self._labels.note_if_a_failure(line)
                continue
            whole = line if line[0] == _BRACE else pieces.join(line)
            if whole and (over := self._take(number, whole)):
                yield over
            preamble_bytes += len(line)
            if not began and preamble_bytes > _MAX_PREAMBLE_BYTES:
                break
        yield from filter(None, (self._take(0, torn) for torn in pieces.torn()))
        if began:
            yield from self._unfinished()
        elif FIRST_BYTES.startswith(line[: len(FIRST_BYTES)]) and preamble_bytes == len(line):
            yield self._first  # it was cut off before its first line was whole
        else:
            raise NotARecord(
                f"{self._name} is not a gpu-fryer record: no detected_gpus line is in its first "
                f"{size_text(_MAX_PREAMBLE_BYTES)}"
            )

    def _amid_an_unlabelled_run(self) -> bool:
        return UNLABELLED in self._open and not self._open[UNLABELLED].evidence.ended

    def _take(self, number: int, line: bytes) -> ParsedRun | None:
        """Returns the run that this line ends."""
        label, start = UNLABELLED, line.find(b"{")
        if start:
            is_json = line.startswith(b'{"type"', max(start, 0))
            label = self._labels.label_of(line, is_json)
        if b'"detected_gpus"' in line:
            return self._begin(number, label, line)
        if (
            label not in self._open
            and len(self._began) == 1
            and UNLABELLED in (label, *self._began)
        ):
            (label,) = self._began  # only some of a run's lines may have a prefix
        if start < 0 and 0 not in line and b'"type"' not in line:
            return None
        parsed = self._open.get(label)
        try:
            event = _DECODER.decode(line[max(start, 0) :])
            if not parsed:
                closing = isinstance(event, _CLOSING)
                if (label in self._began and not closing) or (label and label not in self._began):
                    self._startless.add(label)
            elif not isinstance(event, _CLOSING):
                self._add_event(parsed, event)
            elif isinstance(event, Verdict):
                return self._open.pop(label)
        except (ValueError, KeyError, msgspec.DecodeError):
            # Only the last line may be torn. Any other could have held a fault.
            whole = line.endswith(b"\n") or len(line) == MAX_LINE_BYTES
            if parsed and whole and (b'"type"' in line or 0 in line) and not parsed.evidence.ended:
                parsed.add(Incident(None, Code.RECORD_DAMAGED, f"line {number} is unreadable"))
        return None

    def _add_event(self, parsed: ParsedRun, event: Observation) -> None:
        if (
            parsed.follows_a_cut
            and isinstance(event, Progress)
            and event.second <= parsed.evidence.seconds
        ):
            raise BadCommand(
                f"{self._name} mixes the lines of several runs: label them, as srun --label does"
            )
        parsed.add(event)

    def _begin(self, number: int, label: bytes, line: bytes) -> ParsedRun | None:
        # Where records were joined, it may follow the torn end of another.
        text = line[max(line.find(FIRST_BYTES), line.find(b"{"), 0) :]
        try:
            schema = msgspec.json.decode(text, type=_Header).run.schema
            if schema > SCHEMA:
                raise BadCommand(f"{self._name} has format version {schema}: upgrade gpu-fryer")
            header = msgspec.json.decode(text, type=DetectedGpus)
        except (ValueError, msgspec.DecodeError) as error:
            if line.endswith(b"\n"):
                what = f"line {number} of {self._name} is unreadable: {error}"
                mixed = " (runs that share a log need srun --label)" * (line.count(b'{"type":') > 1)
                raise BadCommand(what + mixed) from None
            if not self._began:
                return None
            header = None
        parsed, over = ParsedRun("") if self._began else self._first, self._open.get(label)
        parsed.label, self._open[label] = label.decode(errors="replace"), parsed
        self._labels.begin(label, header.run if header else None)
        self._startless.discard(label)
        parsed.follows_a_cut = over is not None
        if header:
            parsed.add(header)
        return over

    def _unfinished(self) -> Iterator[ParsedRun]:
        for label in (self._labels.without_a_run() | self._startless) - self._open.keys():
            self._open[label] = ParsedRun(label.decode(errors="replace"), lacks_its_start=True)
        for label, parsed in self._open.items():
            parsed.last_lines = self._labels.last_lines(label)
            yield parsed
