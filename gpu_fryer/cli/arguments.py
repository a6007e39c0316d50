"""The values of command-line options, as people type them. A bad one raises ValueError."""

import os
import re
from pathlib import Path
from typing import NamedTuple, cast, get_args

import msgspec

from gpu_fryer.checks import DEFAULT_CHECKS, SPECS, STATUS_CHECKS
from gpu_fryer.planning.budget import MemoryRequest, Share
from gpu_fryer.planning.schedule import MAX_DURATION_S, MIN_DURATION_S
from gpu_fryer.planning.settings import Injection, SensorFault
from gpu_fryer.processes.protocol import WorkerFault
from gpu_fryer.records.description import Description
from gpu_fryer.records.events import Check
from gpu_fryer.records.network_events import MAX_RAILS
from gpu_fryer.units import MIB

FAULTS = [
    *(fault for fault in get_args(WorkerFault) if fault not in SPECS or SPECS[fault].mode),
    *get_args(SensorFault),
]
_CHECK_SETS = {"default": DEFAULT_CHECKS, "all": get_args(Check)}
CHECKS = (*get_args(Check), *_CHECK_SETS)
_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _match(pattern: str, text: str, wanted: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, text.strip().lower(), re.ASCII):
        return match
    raise ValueError(f"{text!r} is not {wanted}")


def seconds(text: str) -> float:
    part = rf"{_NUMBER}\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})"
    wanted = "a time such as 60, 90s, 10m or 1h30m"
    if (match := _match(rf"{_NUMBER}|({part}\s*){{1,4}}", text, wanted))[1]:
        return float(match[1])
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, match[0]))


def duration(text: str) -> int:
    if not MIN_DURATION_S <= (time_s := seconds(text)) <= MAX_DURATION_S:
        raise ValueError(f"it must be at least {MIN_DURATION_S} seconds and at most 30 days")
    return round(time_s)


def size(text: str) -> int:
    match = _match(rf"{_NUMBER}\s*([kmgt])i?b?", text, "a size such as 20G or 1500M")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def percent(text: str) -> float:
    value = float(_match(rf"{_NUMBER}\s*%?", text, "a percentage from 0 to 100")[1])
    if value > 100:
        raise ValueError(f"{text!r} is not a percentage from 0 to 100")
    return value


def memory(text: str) -> MemoryRequest:
    _match(r".*[%a-z]", text, "a share such as 90% or a size such as 20G")
    return Share(percent(text) / 100) if "%" in text else size(text)


def tflops(text: str) -> float:
    return float(_match(_NUMBER, text, "a number of TFLOPS")[1])


def _items(text: str) -> list[str]:
    if items := text.replace(",", " ").split():
        return items
    raise ValueError("the list is empty")


def gpus(text: str) -> list[str]:
    """Indices, UUIDs or "all". A range becomes its indices."""
    pattern = r"all|(\d{1,4})(?:-(\d{1,4}))?|(?:gpu-|mig-)[\w-]+|[\da-f]{8}-[\da-f-]*"
    entries: list[str] = []
    for item in _items(re.sub(r"(?<=\d)\s*-\s*(?=\d)", "-", text)):
        match = _match(pattern, item, "a GPU index, a range such as 0-3, a UUID or all")
        if match[2] and int(match[2]) < int(match[1]):
            raise ValueError(f"the range {item} ends before it starts")
        entries += map(str, range(int(match[1]), int(match[2]) + 1)) if match[2] else [match[0]]
    return entries


def rails(text: str) -> list[str]:
    names = list(dict.fromkeys(_items(text)))
    for name in names:
        _match(r"\w[\w.:@-]{0,63}", name, "the name of an RDMA device or a network interface")
    if len(names) > MAX_RAILS:
        raise ValueError(f"it names more than {MAX_RAILS} rails")
    return names


def path(text: str) -> Path:
    """The shell does not expand ~ after an =, and cron does not in a variable."""
    return Path(os.path.expanduser(text))  # noqa: PTH111, as Path's raises for an unknown user


def directory(text: str) -> Path:
    if not path(text).is_dir():
        raise ValueError(f"{text} is not a directory")
    return path(text)


def description(text: str) -> Description:
    try:
        with path(text).open(encoding="utf-8-sig") as file:
            content = file.read(MIB + 1)
        if len(content) > MIB:
            raise ValueError("it is larger than 1 MiB")
        if (described := msgspec.toml.decode(content, type=Description)) == Description():
            raise ValueError("it describes nothing. gpu-fryer describe writes such a file")
    except OSError as error:
        raise ValueError(f"{text}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{text}: save it as UTF-8") from error
    except (ValueError, msgspec.DecodeError) as error:
        hint = ". Put text and versions in quotes" * ("Expected `str" in str(error))
        raise ValueError(f"{text}: {error}{hint}") from error
    return described


class Checks(NamedTuple):
    chosen: list[Check]
    named: list[Check]
    """Those that were asked for other than through `default`."""


def checks(text: str) -> Checks:
    def among(names: list[str]) -> list[Check]:
        chosen = {check for name in names for check in _CHECK_SETS.get(name, [name])}
        return [check for check in get_args(Check) if check in chosen]

    wanted = f"one of the checks ({', '.join(CHECKS)})"
    names = [_match("|".join(CHECKS), item.replace("_", "-"), wanted)[0] for item in _items(text)]
    if set(among(names)) <= set(STATUS_CHECKS):
        raise ValueError("these checks put no load on the GPUs: use gpu-fryer status")
    return Checks(among(names), among([name for name in names if name != "default"]))


def injections(text: str) -> list[Injection]:
    pattern = rf"(\d{{1,4}}):({'|'.join(FAULTS)})(?:@(.+))?"
    wanted = f"GPU:FAULT[@SECONDS], where FAULT is one of {', '.join(FAULTS)}"
    found = (_match(pattern, item, wanted) for item in _items(re.sub(r"\s*([:@])\s*", r"\1", text)))
    return [
        Injection(int(m[1]), cast(WorkerFault | SensorFault, m[2]), seconds(m[3] or "0"))
        for m in found
    ]
