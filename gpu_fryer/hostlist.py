"""Slurm's host lists, such as gpu[01-64,70]. Pure. A bad one raises ValueError."""

import itertools
import math
import re
from collections.abc import Collection, Iterable

MAX_NODES = 100_000
_MAX_NAME_CHARS = 200
_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[^\s,;])+")
_RANGE = re.compile(r"\s*(\d{1,12})\s*(?:-\s*(\d{1,12})\s*)?", re.ASCII)
_NAME = re.compile(rf"\w[\w.-]{{0,{_MAX_NAME_CHARS - 1}}}", re.ASCII)


def expand(text: str) -> list[str]:
    """Entries are parted by commas, spaces or lines, and # starts a comment. Repeats count once."""
    names: dict[str, None] = {}
    room = 10 * MAX_NODES  # with repeats
    for entry in dict.fromkeys(_ENTRY.findall(re.sub(r"#[^\r\n]*", "", text))):
        parts = re.split(r"\[([^\[\]]*)\]", entry.strip("\"'"))
        spans = [_spans(ranges, entry) for ranges in parts[1::2]]
        room -= (count := math.prod(sum(len(span) for span, _ in each) for each in spans))
        if count > MAX_NODES or room < 0:
            raise ValueError(f"it names more than {MAX_NODES} nodes")
        numbers = [[f"{n:0{width}}" for span, width in each for n in span] for each in spans]
        for parts[1::2] in itertools.product(*numbers):
            if not _NAME.fullmatch(name := "".join(parts)):
                raise ValueError(f"{entry[:80]!r} is not a node name or a host list")
            names[name] = None
    if not 0 < len(names) <= MAX_NODES:
        raise ValueError(f"it names more than {MAX_NODES} nodes" if names else "it names no node")
    return list(names)


def _spans(ranges: str, entry: str) -> list[tuple[range, int]]:
    spans = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"{text[:80]!r} in {entry[:80]!r} is not a range such as 01-64")
        spans.append((span, len(match[1])))
    return spans


def natural(name: str) -> list[str]:
    """For sorting, so that n2 comes before n10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def fold(names: Iterable[str]) -> str:
    """The shortest form, by each name's last number."""
    runs: dict[tuple[str, ...], list[list[str]]] = {}
    for name in sorted(set(names), key=natural):
        if not (match := re.fullmatch(r"(.*\D|)(\d{1,12})", name, re.ASCII)):
            runs[(name,)] = []
            continue
        mine, number = runs.setdefault((match[1], "#"), []), match[2]
        if mine and number == f"{int(mine[-1][1]) + 1:0{len(mine[-1][0])}}":
            mine[-1][1] = number
        else:
            mine.append([number, number])
    entries = []
    for (stem, *_), mine in runs.items():
        ranges = ",".join("-".join(dict.fromkeys(run)) for run in mine)
        entries.append(f"{stem}[{ranges}]" if ranges and not ranges.isdigit() else stem + ranges)
    return ",".join(entries)


def match_names(known: Collection[str], names: Iterable[str]) -> list[str]:
    """Names may differ in their case, or by a domain that only one side has."""

    def short(name: str) -> str:
        return name.lower().split(".")[0]

    spelling = {short(name): name for name in known} | {name.lower(): name for name in known}
    spelling |= {name: name for name in known}

    def spelt(name: str) -> str:
        bare = spelling.get(short(name), name)
        return spelling.get(name) or spelling.get(name.lower()) or (name if "." in bare else bare)

    return list(dict.fromkeys(map(spelt, names)))
