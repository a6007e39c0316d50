"""What it costs to show and to read runs: the live screen, `report` and `history`."""

import os
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import msgspec
import psutil

import long_record
from gpu_fryer.state.history import History
from gpu_fryer.state.store import Store
from observing import observe

COMMAND = [sys.executable, "-m", "gpu_fryer"]
Row = tuple[str, str, str]


def _peak_kib(pid: object) -> int:
    # The high-water mark of rusage would include this process's, which a child starts out with.
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def _once(line: list[str], feed: Iterable[bytes]) -> tuple[float, int]:
    started, peaks_kib = time.monotonic(), {}
    process = psutil.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with process.stdin:
        process.stdin.writelines(feed)
    while process.poll() is None:
        with suppress(OSError, IndexError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            peaks_kib |= {pid: _peak_kib(pid) for pid in (process.pid, *children)}
        time.sleep(0.005)
    assert process.returncode == 0, line
    return time.monotonic() - started, sum(peaks_kib.values())


def cost(*arguments: object, feed: Iterable[bytes] = (), times: int = 1) -> str:
    """The median time, and the sum of its processes' peak RSS."""
    runs = [_once([*COMMAND, *map(str, arguments)], feed) for _ in range(times)]
    seconds, peaks_kib = zip(*runs, strict=True)
    return f"{median(seconds):.2f} s, {max(peaks_kib) // 1024} MiB"


def reading() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, day, page = Path(name), Path(name, "day"), Path(name, "page")
        seen = observe(long_record.ROUND_S, "--simulate", "8", "--state-dir", name)
        events = [event for _, event in seen.events]
        with day.open("wb") as file:
            file.writelines(long_record.lines(events, hours=24))
        yield (
            f"`report`, 24 h of 8 GPUs ({day.stat().st_size >> 20} MiB)",
            cost("report", day),
            "3 s, 100 MiB",
        )
        with_html = cost("report", day, "--html", page)
        yield (
            "The same with `--html`",
            f"{with_html}; a page of {page.stat().st_size >> 10} KiB",
            "a page of 2 MiB",
        )
        yield (
            "`report`, 240 h",
            cost("report", "-", feed=long_record.lines(events, 240)),
            "the same memory",
        )

        arguments = ("history", "--simulated", "--state-dir", name)
        yield "`history`, one run of 8 GPUs", cost(*arguments, times=9), ""
        history = History(Store(folder, simulated=True))
        for uuid in history.uuids():
            history.enter(uuid, *history.past(uuid).points * 1000)
        yield (
            "`history`, 1000 runs of 8 GPUs",
            cost(*arguments, times=9),
            "1 s",
        )


def screen(seconds: int, flags: list[str]) -> Iterator[Row]:
    """The parent's CPU under load, with the screen and the record, and the speed beside it."""
    near, far = os.openpty()
    termios.tcsetwinsize(far, (40, 120))
    threading.Thread(
        target=lambda: all(iter(lambda: os.read(near, 1 << 16), b"")), daemon=True
    ).start()
    flags = [*flags, "--checks", "burn"]
    with tempfile.TemporaryDirectory() as state:
        record = Path(state, "record")
        line = [*COMMAND, str(seconds), *flags, "--state-dir", state, "--record", record]
        with psutil.Popen(line, stdout=far, env=os.environ | {"TERM": "xterm"}) as parent:
            while parent.poll() is None and not (
                record.exists() and b'"progress"' in record.read_bytes()
            ):
                time.sleep(0.2)
            percent = parent.cpu_percent(seconds - 3)
        results = msgspec.json.decode(record.read_bytes().splitlines()[-3])["gpus"]
    yield (
        f"The parent with screen and record, {len(results)} GPU(s)",
        f"{percent:.1f}% of a core",
        "5%",
    )
    if "--simulate" not in flags:
        share = results[0]["flops_avg"] / observe(seconds, *flags).result["flops_avg"]
        yield "Speed with the screen, against without", f"{share:.1%}", "100%"
