"""A long burn, and how much each process's memory grows after its first minute.

The exit code is 1 if that reaches 5 MiB, or the verdict is not healthy.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import click
import psutil

SETTLED_S = 60
MAX_GROWTH_MIB = 5


def anonymous_mib(pid: int) -> float:
    """Its share of what is not a file's. The share of libraries moves with other processes."""
    rows = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0] in ("Pss_Anon:", "Pss_Shmem:")) / 1024


@click.command(help=__doc__)
@click.option(
    "--minutes", type=click.IntRange(min=3), help="The default is 8 on a GPU, and 30 simulated."
)
@click.option("--simulate", type=int, help="Use N simulated GPUs.")
@click.option("--checks", default="default", show_default=True, help="As for the burn.")
def main(minutes: int | None, simulate: int | None, checks: str) -> None:
    seconds = 60 * (minutes or (30 if simulate else 8))
    flags = ["--checks", checks, *(["--simulate", str(simulate)] if simulate else [])]
    workers, sizes = set(), defaultdict(list)
    with tempfile.TemporaryDirectory() as state:
        line = [sys.executable, "-m", "gpu_fryer", str(seconds), "--json", "--state-dir", state]
        with psutil.Popen([*line, *flags], stdout=subprocess.PIPE) as parent:
            for event in map(json.loads, parent.stdout):
                if event["type"] == "worker":
                    workers.add(event["pid"])
                second = event.get("second", 0)
                if SETTLED_S <= second < seconds and second % 5 == 0:
                    each = {p.pid: anonymous_mib(p.pid) for p in (parent, *parent.children())}
                    sizes["The parent"].append(each[parent.pid])
                    sizes["All workers"].append(sum(each.get(pid, 0) for pid in workers))
                    sizes["All processes"].append(sum(each.values()))
    print(f"{seconds // 60} minutes, {len(workers)} worker(s): {event['status']}\n")
    print("| Memory | At 60 s | Most growth after that | At the end |\n|---|---|---|---|")
    for name, mib in sizes.items():
        growth = f"{max(mib) - mib[0]:.1f} MiB | {mib[-1] - mib[0]:+.1f} MiB"
        print(f"| {name} | {mib[0]:.1f} MiB | {growth} |")
    grew = any(max(mib) - mib[0] >= MAX_GROWTH_MIB for mib in sizes.values())
    sys.exit(grew or event["status"] != "healthy")


if __name__ == "__main__":
    main()
