"""Each command's time and peak memory, on small and large inputs."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random

import click

import long_record
import reading
from hardware import Hardware
from observing import observe
from reading import Row, cost

PARTS = ("help", "burn", "status", "node", "reading", "fleet", "sweep")


def helps() -> Iterator[Row]:
    for name in ("", "status", "report", "history", "sweep", "cancel"):
        yield f"`{name} --help`".replace("` ", "`"), cost(*name.split(), "--help", times=9), "0.3 s"


def burns(flags: list[str]) -> Iterator[Row]:
    for options in (["--use-bf16"], ["--use-fp8"], ["--use-fp32"], ["--memory", "2G"]):
        for seconds in (10, 60):
            seen = observe(seconds, *options, *flags)
            speed = "" if flags else f", {seen.result['flops_avg'] / 1e12:.1f} TFLOPS"
            name = f"`gpu-fryer {seconds} {' '.join(options)}`"
            yield name, f"{seen.wall_s:.1f} s{speed}", f"{seconds + 4} s"


def statuses(flags: list[str], folder: Path) -> Iterator[Row]:
    for each in [["--simulate", count] for count in ("1", "8", "64")] if flags else [[]]:
        yield (
            f"`status {' '.join(each)}`",
            cost("status", "--state-dir", folder, *each, times=9),
            "",
        )


def nodes(folder: Path) -> Iterator[Row]:
    """A fifth of the kernel's lines are Xids of crashed jobs."""
    lines = [
        "NVRM: Xid (PCI:0000:13:00): 31, pid=81234, name=python, Ch 00000008, MMU Fault: FAULT_PDE",
        *["audit: type=1400 apparmor=ALLOWED operation=open profile=/usr/sbin/sssd pid=1234"] * 4,
    ]
    for times, target in ((1, "0.5 s"), (10, "linear")):
        hardware = Hardware(folder / f"host{times}").gpus(range(8))
        for number in range(32 * times):
            hardware.nic(f"mlx5_{number}", f"0000:{0x80 + number // 4:02x}:{number % 4:02x}.0")
        for number in range(400 * times - len(hardware.functions)):
            hardware.function(f"0009:{number // 32:02x}:{number % 32:02x}.0")
        with (hardware.root / "dev/kmsg").open("w") as file:
            number, left = 0, times << 24
            while left > 0:
                left -= file.write(f"4,{number},{number}000,-;{lines[number % len(lines)]}\n")
                number += 1
        name = f"{32 * times} RDMA devices, {400 * times} PCI functions, {16 * times} MiB of log"
        flags = ["--simulate", 8, "--state-dir", folder / f"state{times}", *hardware.flags]
        yield f"`status`, 8 GPUs, {name}", cost("status", *flags, times=9), target


def _write_fleet(folder: Path, events: list[dict], numbers: range) -> None:
    """One real simulated minute of eight GPUs, with noise added and each node's own name."""
    noise, variants = Random(0), []
    for _ in range(20):
        copy = json.loads(json.dumps(events))
        copy[0]["run"]["host"] = "@node@"
        for event in copy:
            if event["type"] == "progress":
                long_record.add_noise(event, noise)
        variants.append(b"".join(map(long_record.line, copy)))
    for number in numbers:
        data = noise.choice(variants).replace(b"@node@", b"gpu%05d" % number)
        (folder / f"gpu{number:05}.jsonl").write_bytes(data)
    os.sync()  # or writing them out would take CPU from the timed command


def fleets(folder: Path) -> Iterator[Row]:
    events = [event for _, event in observe(60, "--simulate", "8").events]
    (records := folder / "fleet").mkdir()
    _write_fleet(records, events, range(1))
    first = next(records.iterdir())
    yield "`report`, one minute of 8 GPUs", cost("report", first, times=9), ""
    yield "The same with `--html`", cost("report", first, "--html", folder / "page", times=3), ""
    with (log := folder / "job.log").open("wb") as file:
        record = first.read_bytes()
        half = record.index(b"\n", len(record) // 2) + 1
        file.write(record[:half])
        file.writelines([(b"other output " * 9 + b"\n") * 9000] * 2030)
        file.write(record[half:])
    yield "The same within a log of 2 GiB", cost("report", log), "the same memory"
    log.unlink()
    for start, count, target in ((1, 10, ""), (10, 1000, "5 s, 200 MiB"), (1000, 10_000, "linear")):
        _write_fleet(records, events, range(start, count))
        yield f"`report`, {count} nodes of 8 GPUs", cost("report", records), target
        if count == 1000:
            page = folder / "page"
            yield (
                "The same with `--json` and `--html`",
                cost("report", records, "--json", "--html", page),
                "",
            )


def sweeps(folder: Path) -> Iterator[Row]:
    from cluster import Cluster

    down = "NodeName=d[1-5000] NodeAddr=127.0.0.1 NodeHostname=down Port=[20001-25000] State=DOWN"
    with closing(Cluster(down, "PartitionName=down Nodes=d[1-5000]")) as cluster:
        for number, (name, arguments, exit_code) in enumerate(
            [
                ("3 nodes, 10 s each", ["--nodes=n[1-3]", "--", 10, "--simulate=2"], 0),
                ("500 dead nodes: submit, wait 1 s, cancel", ["--nodes=d[1-500]", "--wait=1"], 3),
                ("The same with 5000", ["--nodes=d[1-5000]", "--wait=1"], 3),
            ]
        ):
            started = time.monotonic()
            done = cluster.sweep(folder / f"sweep{number}", *arguments)
            assert done.exit_code == exit_code, done.stderr
            yield f"`sweep`, {name}", f"{time.monotonic() - started:.1f} s", ""


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Some parts, not all.")
@click.option("--simulate", type=int, help="Burn N simulated GPUs.")
def main(only: tuple[str, ...], simulate: int | None) -> None:
    flags = ["--simulate", str(simulate)] if simulate else []
    print("| Command | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_STATE_HOME"], folder = name, Path(name)
        rows = (
            helps(),
            burns(flags),
            statuses(flags, folder),
            nodes(folder),
            reading.reading(),
            fleets(folder),
            sweeps(folder),
        )
        for part, its_rows in zip(PARTS, rows, strict=True):
            if part == "sweep" and (os.geteuid() or not shutil.which("slurmctld")):
                print("The sweeps are left out: they need root and slurmctld.", file=sys.stderr)
            elif part in (only or PARTS):
                for cells in its_rows:
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
