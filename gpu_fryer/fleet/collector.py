"""Which files are a fleet's records. Any other that could be a node's result gets a row."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpu_fryer import hostlist
from gpu_fryer.fleet import files, vote
from gpu_fryer.fleet.rows import NETWORK, NodeRow
from gpu_fryer.fleet.superseding import not_superseded
from gpu_fryer.fleet.view import Fleet, view
from gpu_fryer.logs import labels, tails
from gpu_fryer.records.codes import Code

# Documents, scripts, settings and pictures, unless they are named like a node.
_NO_RESULT = re.compile(
    r"(readme|license|makefile).*|.*\.(md|rst|sh|sbatch|slurm|py|ya?ml|toml|ini|conf|png|jpe?g|svg)",
    re.IGNORECASE,
)
# What the state directory holds besides records.
_STATE_FILE = b'{"schema":'
# How each of gpu-fryer's other formats says that a node did not pass.
_DID_NOT_PASS = re.compile(
    rb'UNHEALTHY:|INCONCLUSIVE:|GPU CRITICAL|GPU UNKNOWN|status="(unhealthy|inconclusive)"} 1'
)
# What the fleet view itself writes, in each of its formats.
_FLEET_VIEW = re.compile(rb'gpu-fryer: the fleet|gpu_fryer_fleet_|"type":"fleet"| node\(s\) with ')
_HEAD_BYTES = 1 << 16


class FleetCollector:
    def __init__(self) -> None:
        self.rows: list[NodeRow] = []
        self._passed_over: list[str] = []

    def files_in(self, directory: Path) -> Iterator[Path]:
        visited = set()

        def note(error: OSError) -> None:
            what = f"{error.filename} cannot be read: {error.strerror}"
            self.rows.append(files.unread(Path(error.filename), Code.NOT_READ, what))

        for parent, directories, names in os.walk(directory, onerror=note, followlinks=True):
            if (real := os.path.realpath(parent)) in visited:
                directories.clear()
                continue
            visited.add(real)
            directories[:] = sorted(name for name in directories if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                with suppress(OSError):
                    if path.exists() and not path.is_file():  # opening a pipe would block
                        continue
                yield path

    def add_files(self, named: Sequence[Path], found: Sequence[Path]) -> None:
        paths, asked_for = list(dict.fromkeys([*named, *found])), set(named)
        beside: defaultdict[tuple[Path, str], list[NodeRow]] = defaultdict(list)
        strays = []
        for path, (rows, is_record) in zip(paths, files.read_all(paths), strict=True):
            if is_record:
                beside[path.parent, files.node_name(path)] += rows
                self.rows += rows
            else:
                strays.append((path, rows))
        nodes = {row.node for row in self.rows}
        shapes = {labels.shape_of(os.fsencode(node)) for node in nodes}
        for path, rows in strays:
            its_records = beside.get((path.parent, files.node_name(path)), [])
            like_a_node = labels.shape_of(os.fsencode(path.name.split(".")[0])) in shapes
            if path not in asked_for and (
                _belongs_to(path, its_records) or (not like_a_node and _is_no_result(path, nodes))
            ):
                self._passed_over.append(str(path))
            else:
                self.rows += rows

    def expect(self, nodes: Iterable[str]) -> None:
        known = {row.node for row in self.rows}
        for node in hostlist.match_names(known, nodes):
            if node not in known:
                self.rows.append(
                    NodeRow(node=node).find(Code.NO_RECORD, "no record of it was found")
                )

    def view(self) -> Fleet:
        vote.apply(self.rows)  # first, so that a run with another seed does not hide what it finds
        rows = list(not_superseded(self.rows))
        superseded = len(self.rows) - len(rows)
        return view([*rows, *_missing_from_the_network(rows)], superseded, self._passed_over)


def _missing_from_the_network(rows: Sequence[NodeRow]) -> Iterator[NodeRow]:
    names: set[str] = set()
    for listed in {row.precedence.missing_nodes for row in rows if row.precedence} - {""}:
        try:
            names.update(hostlist.expand(listed))
        except ValueError:
            names.add(listed)
    tested = {row.node for row in rows if NETWORK in row.tested or not row.gpus}
    for node in set(hostlist.match_names(tested, names)) - tested:
        yield NodeRow(node=node).find(Code.NO_RECORD, "it took no part in the network test")


def _ends_of(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        return head + tails.end_of(path) if file.read(1) else head
    return b"\0"


def _belongs_to(path: Path, records: Sequence[NodeRow]) -> bool:
    """Whether it can be the text, page or metrics of the run whose record has the same name."""
    if not records or 0 in (text := _ends_of(path)):
        return False
    failed = any(
        sign.search(text) for sign in (_DID_NOT_PASS, tails.FAILED_IN_TEXT, labels.FAILURE)
    )
    return not failed or any(row.status != "healthy" for row in records)


def _is_no_result(path: Path, nodes: Collection[str]) -> bool:
    text = _ends_of(path)
    if _NO_RESULT.fullmatch(path.name) or text.startswith(_STATE_FILE) or _FLEET_VIEW.search(text):
        return True
    with suppress(OSError, ValueError):
        if any(os.path.samestat(path.stat(), os.fstat(fd)) for fd in (1, 2)):
            return True
        # A list of nodes, each of which has a row.
        return {*hostlist.match_names(nodes, hostlist.expand(text.decode("utf-8-sig")))} <= {*nodes}
    return False
