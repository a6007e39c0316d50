"""gpu-fryer against its targets, beside bare torch and gpu-burn. See docs/benchmarks.md."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import click
import pynvml

import reading
from observing import Observed, observe

MIB = 1 << 20
PARTS = ("footprint", "short-runs", "bitflips", "speed", "all-checks", "screen", "reading")


def row(measure: str, value: str, target: str = "") -> None:
    print(f"| {measure} | {value} | {target} |", flush=True)


def bare_torch(script: str, seen: Observed, *arguments: object) -> bytes:
    """Run a script on the GPU that was observed, in a process that then leaves it."""
    uuid = seen.first("detected_gpus")[1]["detected_gpus"][0]["uuid"]
    line = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    return subprocess.check_output(line, env=os.environ | {"CUDA_VISIBLE_DEVICES": f"GPU-{uuid}"})


def speed(precision: str, seconds: int, share: int, tflops: int) -> float:
    """Burn, bare, burn: the card warms up as it goes, and this order cancels that out."""
    flags = ("--gpus", "0", "--checks", "burn", f"--use-{precision}")
    runs = [observe(seconds, *flags)]
    (load,) = runs[0].first("worker", state="ready")[1]["setup"]["loads"]
    bare = float(bare_torch("bare_loop.py", runs[0], precision, *load["shape"].values(), seconds))
    runs.append(observe(seconds, *flags))
    checked = fmean(run.result["flops_avg"] for run in runs)
    # The power reading takes several seconds to settle.
    late = [e["gpus"][0] for run in runs for _, e in run.events if e.get("second", 0) > seconds / 2]
    power = fmean(sample["power_w"] / sample["power_limit_w"] for sample in late)
    name = precision.upper()
    row(f"Checked {name}", f"{checked / 1e12:.1f} TFLOPS", f"{tflops} on an H100")
    row(f"Against the bare {name} loop", f"{checked / bare:.1%} of {bare / 1e12:.1f}", f"{share}%")
    row(f"Mean power, {name}", f"{power:.1%} of the limit", "98%")
    return checked


def peer(binary: Path, seconds: int, checked_flops: float) -> None:
    started = time.monotonic()
    # It looks for its comparison kernel in the working folder.
    line = [binary, "-i", "0", "-stts", "3", "-tc", str(seconds)]
    output = subprocess.check_output(line, cwd=binary.parent, text=True)
    row("gpu-burn, wall time beyond DURATION", f"{time.monotonic() - started - seconds:.1f} s")
    rates = [float(rate) * 1e9 for rate in re.findall(r"\((\d+) Gflop/s\)", output)]
    flops = fmean(rates[len(rates) // 2 :])
    row("Against gpu-burn -tc", f"{checked_flops / flops:.2f}x {flops / 1e12:.1f} TFLOPS", "2.0x")
    # It checks one FP32 matrix of 8192 squared for each product.
    its_rate = flops / (2 * 8192**3) * 4 * 8192**2
    ours = rate(observe(10, "--gpus", "0"), "memory", "checked")
    row(
        "Memory checked, against gpu-burn",
        f"{ours / its_rate:.1f}x {its_rate / 1e9:.0f} GB/s",
        "10x",
    )


def rate(seen: Observed, check: str, name: str) -> float:
    return seen.result["checks"][check]["bandwidths"][name]["mean_bytes_per_s"]


def short_runs(count: int, flags: list[str], on_a_gpu: bool) -> None:
    runs = [observe(10, *flags) for _ in range(count)]
    row("`gpu-fryer 10`, back to back", f"{count} healthy verdicts of {count}", "all")
    row(
        "Its wall time beyond DURATION",
        f"{max(run.wall_s for run in runs) - 10:.1f} s at most",
        "4 s",
    )
    if not on_a_gpu:
        return
    checked = fmean(rate(run, "memory", "checked") for run in runs)
    row("Memory checked", f"{checked / 1e9:.0f} GB/s", "950 on an H100")
    row("Share of device memory checked", f"{runs[0].result['memory_share']:.1%}", "85%")
    for name, bare in json.loads(bare_torch("bare_copy.py", runs[0])).items():
        ours = fmean(rate(run, "host-link", name) for run in runs)
        row(f"Copies, {name}", f"{ours / bare:.1%} of a bare {bare / 1e9:.1f} GB/s", "95%")


def all_checks(count: int, flags: list[str]) -> None:
    """What the checks that are not yet defaults need to show."""
    every = [*flags, "--gpus", "0", "--checks", "default,march,sm,training"]
    runs = [observe(10, *every) for _ in range(count)]
    clean = sum(not run.first("verdict")[1]["findings"] for run in runs)
    row("`gpu-fryer 10` with march, sm and training", f"{clean} of {count} with no finding", "all")
    seen = observe(60, *every)
    row(
        "The same for 60 s",
        f"a verdict after {seen.first('verdict')[0] - seen.started:.1f} s",
        "63.5 s",
    )
    row("SMs reached", str(seen.result["checks"]["sm"]["sms_reached"]), "all")
    if clean < count:
        raise click.ClickException(f"{count - clean} of the {count} runs had a finding")
    if flags:
        return
    for name, target in (("rewritten", 1450), ("read", 2900)):
        row(
            f"Word by word, {name}",
            f"{rate(seen, 'march', name) / 1e9:.0f} GB/s",
            f"{target} on an H100",
        )
    row("GPU busy during training", f"{busy_percent():.0f}%", "90%")


def busy_percent() -> float:
    """By NVML's utilisation, from the tenth second on."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(observe, 30, "--gpus", "0", "--checks", "training")
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
        time.sleep(10)
        readings = []
        for _ in range(150):
            readings.append(max(pynvml.nvmlDeviceGetUtilizationRates(h).gpu for h in handles))
            time.sleep(0.1)
        running.result()
    return fmean(readings)


def footprint(flags: list[str]) -> None:
    seen = observe(60, *flags)
    workers = len(seen.first("results")[1]["gpus"])
    pss = seen.family_pss
    row(
        "Verdict of `gpu-fryer 60`",
        f"after {seen.first('verdict')[0] - seen.started:.1f} s",
        "65 s",
    )
    row("Wall time beyond DURATION", f"{seen.wall_s - 60:.1f} s", "4 s")
    row("Parent's memory (RSS)", f"{max(seen.parent_rss) / MIB:.0f} MiB", "80 MiB")
    row(f"All processes (PSS), {workers} worker(s)", f"{max(pss) / MIB:.0f} MiB", "3 GiB for 8")
    row("Growth of that, seconds 10 to 40", f"{(pss[38] - pss[8]) / MIB:+.1f} MiB", "flat")
    row("Host CPU of the busiest worker", f"{fmean(seen.worker_cpu):.0f}% of a core", "15%")


def bitflips(count: int, flags: list[str]) -> None:
    delays = []
    for number in range(count):
        at_s = round(1 + 8 * number / count, 1)
        seen = observe(10, *flags, "--gpus", "0", f"--inject=0:bitflip@{at_s}", expect="unhealthy")
        caught = next(at for at, event in seen.events if event["type"].startswith("wrong_"))
        delays.append(caught - seen.first("feature_detection")[0] - at_s)
    row(f"One flipped bit, {count} runs", f"all caught, in {max(delays):.1f} s at most", "5 s")


@click.command(help=__doc__)
@click.option("--seconds", default=30, show_default=True, help="The length of each timed run.")
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Some parts, not all.")
@click.option(
    "--gpu-burn",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="gpu-burn's binary.",
)
@click.option("--simulate", type=int, help="Measure only the host's side, with N simulated GPUs.")
def main(seconds: int, only: tuple[str, ...], gpu_burn: Path | None, simulate: int | None) -> None:
    flags, parts = ["--simulate", str(simulate)] if simulate else [], only or PARTS
    print(f"| Measure{' (simulated)' if simulate else ''} | Result | Target |\n|---|---|---|")
    if "footprint" in parts:
        footprint(flags)
        arguments = ("status", "--state-dir", "/nonexistent", *flags)
        row("`gpu-fryer status`", reading.cost(*arguments, times=11), "0.4 s for 8")
    if "short-runs" in parts:
        short_runs(10, flags, on_a_gpu=not simulate)
    if "bitflips" in parts:
        bitflips(5, flags)
    if "speed" in parts and not simulate:
        checked_flops = speed("bf16", seconds, share=99, tflops=680)
        if gpu_burn:
            peer(gpu_burn, seconds, checked_flops)
        else:
            row("Against gpu-burn -tc", "not measured: pass --gpu-burn", "2.0x")
        speed("fp8", seconds, share=99, tflops=1300)
    if "all-checks" in parts:
        all_checks(10, flags)
    for part, rows in (("screen", reading.screen(seconds, flags)), ("reading", reading.reading())):
        for cells in rows if part in parts else []:
            row(*cells)


if __name__ == "__main__":
    main()
