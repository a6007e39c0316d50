"""A real simulated round, repeated for hours, with something wrong in a part of them."""

import json
import subprocess
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import long_record
from campaign.trial import command


class Episode(NamedTuple):
    change: Callable[[dict, int], None]
    """It gets GPU 1's sample or check result, and the second."""
    lasts_s: tuple[int, int]
    fails: bool


def _slowed(share: float) -> Callable[[dict, int], None]:
    def change(event: dict, second: int) -> None:
        for work in event.get("work", []):
            work["flop"], work["fed_flop"] = work["flop"] * share, work["fed_flop"] * share

    return change


def _throttled(seconds: float, every_s: int) -> Callable[[dict, int], None]:
    def change(event: dict, second: int) -> None:
        if "work" in event and second % every_s == 0:
            event["throttled_s"] = {"SW_THERMAL_SLOWDOWN": seconds}

    return change


def _slow_memory(event: dict, second: int) -> None:
    if event.get("type") == "check" and event["check"] == "memory":
        event["bandwidths"]["traffic"]["peak_bytes_per_s"] /= 5


EPISODES = {
    "half speed": Episode(_slowed(0.5), (60, 3600), True),
    "5% speed": Episode(_slowed(0.05), (60, 600), True),
    "19% below its peer": Episode(_slowed(0.81), (120, 3600), True),
    "a fifth of the memory bandwidth": Episode(_slow_memory, (120, 3600), True),
    "a burst of throttling": Episode(_throttled(1, 1), (3, 20), True),
    "4% below its peer": Episode(_slowed(0.96), (120, 3600), False),
    "a blip of throttling each minute": Episode(_throttled(0.25, 60), (3600, 7200), False),
}


def one_round() -> list[dict]:
    line = command(long_record.ROUND_S, "--simulate=2", "--json", "--record=/dev/null")
    lines = subprocess.run(line, capture_output=True, check=True, env={}).stdout.splitlines()
    return list(map(json.loads, lines))


def breaches(seed: int, events: list[dict]) -> Iterator[tuple[str, str]]:
    chance, (name, episode) = Random(seed), [*EPISODES.items()][seed % len(EPISODES)]
    hours, lasts_s = chance.choice([2, 6, 24]), chance.randint(*episode.lasts_s)
    start_s, second = chance.randint(0, hours * 3600 - lasts_s), 0
    line = command("report", "-")
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as report:
        for text in long_record.lines(events, hours):
            second += text.startswith(b'{"type":"progress"')
            if start_s < second <= start_s + lasts_s:
                for part in (event := json.loads(text)).get("gpus", [event]):
                    if part.get("gpu_idx") == 1:
                        episode.change(part, second)
                text = long_record.line(event)
            report.stdin.write(text)
    if report.returncode != episode.fails:
        how = f"{name} for {lasts_s} s of {hours} h: exit code {report.returncode}"
        yield "false unhealthy" if report.returncode == 1 else "false healthy", how
