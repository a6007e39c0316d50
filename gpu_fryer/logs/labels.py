"""The nodes in a log that many share, and each one's last lines besides its record."""

import re
from collections import deque
from contextlib import suppress

from gpu_fryer import hostlist
from gpu_fryer.logs import tails
from gpu_fryer.records.events import Run

UNLABELLED, UNNAMED = b"", b"?"
_MAX_LABELS = 100_000
# What kubectl logs --prefix, srun --label, pdsh and the like put in front of a line.
_LABEL = re.compile(rb"\[(pod/[^\]]+)\] | *([\w.-]{1,253})(?:: | +\| )")
# Launchers differ in how they report a node that failed, but they use the same few words.
FAILURE = re.compile(
    rb"FAILED|(?i:unreachable|failure|exited|killed|timed? ?out|refused|no route|resolve)(?![=\w])"
)
_SUBJECT = re.compile(
    rb"^(?:\S+: (?:error: )?(?!error: )\[?([\w.-]+)\]?: |([\w.-]+) +\| )| on ([\w.-]+)$"
)
_NO_NODES = {b"error", b"warning", b"warn", b"info", b"debug", b"fatal"}
_WORD = re.compile(rb"[\w.-]+(?:\[[\d,-]+\][\w.-]*)?")
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_HEAD_BYTES = 300


def shape_of(name: bytes) -> bytes:
    """What nodes' names have in common, and a message's "error: " does not."""
    return b"pod" if name.startswith(b"pod/") else re.sub(rb"\d+", b"0", name.lower())


class LogLabels:
    def __init__(self) -> None:
        self.began: set[bytes] = set()
        """The labels under which a run began."""
        self._nodes: set[bytes] = set()
        self._failures: list[tuple[bytes, bytes]] = []
        self._lines_of: dict[bytes, deque[str]] = {}

    def label_of(self, line: bytes, is_json: bool) -> bytes:
        labelled = _LABEL.match(line)
        label = labelled[1] or labelled[2] if labelled else UNLABELLED
        if labelled and not is_json:
            self._keep(label, line[labelled.end() :])
        if not is_json and not (label and label in self.began):
            self.note_if_a_failure(line, label)
        return label

    def note_if_a_failure(self, line: bytes, label: bytes = UNLABELLED) -> None:
        head = _COLOUR.sub(b"", line[:_HEAD_BYTES])
        failed = FAILURE.search(head) or tails.FAILED_IN_TEXT.match(head)
        if failed and len(self._failures) < _MAX_LABELS:
            self._failures.append((label, head.strip()))

    def _keep(self, label: bytes, words: bytes) -> None:
        if words.strip() and (label in self._lines_of or len(self._lines_of) < _MAX_LABELS):
            self._lines_of.setdefault(label, deque(maxlen=tails.LINES)).append(tails.excerpt(words))

    def begin(self, label: bytes, run: Run | None) -> None:
        self.began.add(label)
        if run:
            names = (run.slurm_node, run.host, run.host.split(".")[0])
            self._nodes.update(name.encode() for name in names if name)

    def without_a_run(self) -> set[bytes]:
        """The names that label lines as nodes' names do, or that a line says have failed."""
        known = {name.lower() for name in self.began | self._nodes}
        shapes = set(map(shape_of, known))

        def is_known(name: bytes) -> bool:
            return not known.isdisjoint((name.lower(), name.lower().split(b".")[0]))

        def is_alike(name: bytes) -> bool:
            return not shapes.isdisjoint(map(shape_of, (name, name.split(b".")[0])))

        missing = {label for label in self._lines_of if is_alike(label) and not is_known(label)}
        for label, line in self._failures:
            if label in missing or (label and is_known(label)):
                continue
            names = [name for name in _names_in(line) if is_alike(name) and not name.isdigit()]
            if not names and (subject := _SUBJECT.search(line)):
                names = [n for n in subject.groups() if n and n.lower() not in _NO_NODES]
            elif not names and tails.FAILED_IN_TEXT.match(line):
                names = [UNNAMED]
            for name in names:
                if not is_known(name):
                    missing.add(name)
                    self._keep(name, line)
        return missing

    def last_lines(self, label: bytes) -> list[str]:
        return list(self._lines_of.get(label, ()))


def _names_in(line: bytes) -> list[bytes]:
    names: list[bytes] = []
    for word in _WORD.findall(line):
        with suppress(ValueError):
            names += [name.encode() for name in hostlist.expand(word.decode())]
    return names
