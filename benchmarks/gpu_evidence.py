"""Everything that needs a GPU, with the most valuable part first. Each takes under 10 minutes.

Name some PARTS to run only those. It needs no network, and changes no setting of the GPU.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

ROOT = Path(__file__).parents[1]
PARTS = ("tests", "speed", "host-memory", "clean-runs", "sanitizer", "detection", "soak")
LIMIT_S = 590


def commands(part: str, gpu_burn: Path | None) -> list[list[str]]:
    def module(*words: object) -> list[str]:
        return [sys.executable, "-m", *map(str, words)]

    def first_gpu() -> list[str]:
        line = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return ["--gpu", subprocess.check_output(line, text=True).split()[0]]

    match part:
        case "tests":
            return [module("pytest", "-m", "gpu", "-rs", "tests/test_gpu.py")]
        case "speed":
            peer = ["--gpu-burn", gpu_burn] if gpu_burn else []
            return [module("measure", "--only=speed", "--only=footprint", "--seconds=20", *peer)]
        case "host-memory":
            return [module("many_workers")]
        case "clean-runs":
            return [module("measure", "--only=short-runs", "--only=all-checks")]
        case "sanitizer":
            tools = ("memcheck", "racecheck", "synccheck")
            line = ["--error-exitcode=1", *module("own_kernels", *first_gpu())]
            return [["compute-sanitizer", f"--tool={tool}", *line] for tool in tools]
        case "detection":
            return [module("detection", "--repeats=1", *first_gpu())]
    return [module("soak", "--checks=default,march,sm,training")]


def run(part: str, gpu_burn: Path | None, log: Path) -> bool:
    paths = (ROOT, ROOT / "kernels", ROOT / "benchmarks", ROOT / "tests")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    lines, passed = commands(part, gpu_burn), True
    with log.open("w") as file:
        for line in lines:
            limited = ["timeout", "--kill-after=5", str(LIMIT_S // len(lines)), *line]
            done = subprocess.run(limited, cwd=ROOT, env=environment, stdout=file, stderr=file)
            passed &= not done.returncode
    return passed


@click.command(help=__doc__)
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option("--out", type=Path, default="gpu-evidence", show_default=True, help="For the logs.")
@click.option(
    "--gpu-burn",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="gpu-burn's binary, to run beside the burn.",
)
def main(parts: tuple[str, ...], out: Path, gpu_burn: Path | None) -> None:
    if not shutil.which("nvidia-smi"):
        raise click.ClickException("there is no nvidia-smi, so there is no GPU to measure")
    out.mkdir(parents=True, exist_ok=True)
    failed = []
    for part in parts or PARTS:
        failed += [] if run(part, gpu_burn, log := out / f"{part}.txt") else [part]
        print(f"## {part}\n\n{log.read_text()}", flush=True)
    if failed:
        raise click.ClickException(f"these parts failed or ran out of time: {', '.join(failed)}")


if __name__ == "__main__":
    main()
