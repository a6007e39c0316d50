"""The fault campaign. It prints each broken promise with its seed, and then a table."""

import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from campaign import faults, sequences, stretched
from campaign.promises import PROMISES, breaches, verdict_of
from campaign.trial import Plan, Trial
from stubs import build_driver

_STATUSES = ("healthy", "unhealthy", "inconclusive")


def _shared_memory() -> set[str]:
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()
    return {*map(str, Path("/dev/shm").iterdir()), *(line.split()[1] for line in segments)}


def attempt(seed: int, plan: Plan, library: Path) -> Counter[str]:
    """A fault that was due only after the run had ended is tried again, a little earlier."""
    while True:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(plan, Path(folder), library)
            trial.run()
            verdict = verdict_of(trial)
            broken = dict(breaches(trial, verdict))
        phase, delay_s = plan.moment
        if trial.landed or broken or not plan.note:
            break
        plan.moment = phase, delay_s - 0.05
    for promise, how in broken.items():
        click.echo(f"Seed {seed} ({plan}): {promise}: {how}", err=True)
    status = verdict["status"] if verdict else "inconclusive"
    tally = Counter(["runs", status, *broken])
    tally["too brief"] = status == "healthy" and bool(plan.guilty - plan.must_not_pass)
    return tally


def _tally(kind: str, seed: int, breaches: Iterable[tuple[str, str]]) -> Counter[str]:
    broken = dict(breaches)
    for promise, how in broken.items():
        click.echo(f"{kind}, seed {seed}: {promise}: {how}", err=True)
    return Counter(["runs", *broken])


def _sequence(seed: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        return _tally("Sequence", seed, sequences.breaches(seed, Path(folder)))


@click.command(help=__doc__)
@click.option("--faulty", default=270, show_default=True, help="How many runs have a fault.")
@click.option("--sound", default=102, show_default=True, help="How many have none.")
@click.option("--sequences", "sequence_count", default=24, show_default=True, help="Of six steps.")
@click.option("--stretched", "stretched_count", default=28, show_default=True, help="Long records.")
@click.option("--first-seed", default=0, show_default=True)
@click.option("--jobs", default=2 * len(os.sched_getaffinity(0)), help="Runs at once.")
def main(
    faulty: int, sound: int, sequence_count: int, stretched_count: int, first_seed: int, jobs: int
) -> None:
    plans = [
        (seed, faults.draw(kinds, seed))
        for kinds, count in ((faults.FAULTY, faulty), (faults.SOUND, sound))
        for seed in range(first_seed, first_seed + count)
    ]
    before, tallies = _shared_memory(), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        library = build_driver(Path(folder, "nvml.so"))
        results = pool.map(lambda each: attempt(*each, library), plans)
        for (_, plan), tally in zip(plans, results, strict=True):
            tallies[plan.kind] += tally
        seeds = range(first_seed, first_seed + sequence_count)
        tallies["Sequences on one node"] = sum(pool.map(_sequence, seeds), Counter())
    events = stretched.one_round() if stretched_count else []
    for seed in range(first_seed, first_seed + stretched_count):
        tallies["Stretched records"] += _tally("Stretched", seed, stretched.breaches(seed, events))
    tallies["All"] = total = sum(tallies.values(), Counter())
    columns = ("runs", *_STATUSES, *PROMISES)
    print(f"| Fault | {' | '.join(map(str.capitalize, columns))} |\n{'|---' * (len(columns) + 1)}|")
    for kind, tally in tallies.items():
        print(f"| {kind} | {' | '.join(str(tally[column]) for column in columns)} |")
    leaked = _shared_memory() - before
    print(f"\nPassed with a fault that was too brief for the rules: {total['too brief']}")
    print(f"Shared memory left behind: {', '.join(leaked) or 'none'}")
    sys.exit(bool(leaked or any(total[promise] for promise in PROMISES)))


if __name__ == "__main__":
    main()
