"""What users' scripts depend on: flags, exit codes, JSON keys and closing lines."""

import os
import re
import subprocess
import sys

import pytest

from gpu_fryer import __version__
from gpu_fryer.cli import arguments
from gpu_fryer.planning.budget import Share
from gpu_fryer.planning.settings import Injection
from gpu_fryer.units import GIB
from running import command, run

RUST_TYPES = ["detected_gpus", "feature_detection", "progress", "results", "problems"]


def test_json_lines_have_the_rust_tools_types_keys_and_order(burn):
    done = burn(10, "--simulate", 2, "--tflops-tolerance", 5, "--checks", "burn").finish()
    assert done.statuses == ["healthy", "healthy"]
    assert done.verdict["findings"] == []
    assert (done.verdict["simulated"], done.verdict["schema"]) == (True, 1)
    order = dict.fromkeys(e["type"] for e in done.events if e["type"] in RUST_TYPES)
    assert list(order) == RUST_TYPES

    gpus = done.events[0]["detected_gpus"]
    assert [(g["index"], g["name"]) for g in gpus] == [(0, "Simulated H100"), (1, "Simulated H100")]
    assert re.fullmatch(r"[\da-f-]{36}", gpus[0]["uuid"])
    (features,) = done.of_type("feature_detection", bf16=True, fp8=False, fp32=False)
    assert features["gpu_memory_used"][1] == {"gpu_idx": 1, "memory_mb": 73728}
    progress = done.of_type("progress")
    assert [line["second"] for line in progress] == list(range(1, 11))
    assert {"gpu_idx", "nops", "flops", "temp_celsius", "throttle_reason"} <= set(
        progress[0]["gpus"][0]
    )
    for index, result in enumerate(done.results):
        assert result["flops_avg"] == pytest.approx(682e12, rel=0.02)
        assert result["products_checked"] == sum(line["gpus"][index]["nops"] for line in progress)
        assert result["power_share"] == pytest.approx(698 / 700)
        assert set(result["burn_result"]) == {
            *("gpu_idx", "flops_max", "flops_min", "temp_max", "temp_min"),
            *("throttling_hw", "throttling_thermal_sw", "throttling_thermal_hw"),
        }


def test_all_workers_are_ready_before_the_clock_starts_and_get_the_same_seeds(burn):
    done = burn(10, "--simulate", 8, "--seed", 7, "--checks", "burn").finish()
    assert done.statuses == ["healthy"] * 8
    before_load = done.events[: done.events.index(done.of_type("digest")[0])]
    assert sum(event.get("state") == "ready" for event in before_load) == 8
    digests = done.of_type("digest")
    assert len(digests) == 16
    assert {d["seed"] for d in digests} == {7, 8}
    assert len({d["digest"] for d in digests}) == 2


def test_precisions_take_turns(burn):
    done = burn(10, "--simulate", 2, "--use-fp32", "--use-fp8", "--use-bf16").finish()
    assert done.status == "healthy"
    assert done.of_type("feature_detection", bf16=True, fp8=True, fp32=True)
    assert list(done.results[0]["flops_by_precision"]) == ["bf16", "fp8", "tf32"]


@pytest.mark.parametrize(
    ("extra", "exit_code"), [([], 0), (["--inject", "1:bitflip@2"], 1), (["--memory", "200G"], 3)]
)
@pytest.mark.slow
def test_closing_lines_follow_the_exit_code(extra, exit_code):
    done = run(10, "--simulate", 2, *extra)
    assert (done.returncode, done.stderr) == (exit_code, "")
    assert ("All GPUs seem healthy" in done.stdout) == (exit_code == 0)
    assert ("Some GPUs are not healthy" in done.stdout) == (exit_code == 1)
    assert re.findall(r"^GPU #(\d): \d+ Gflops/s", done.stdout, re.M) == ["0", "1"]
    assert "SIMULATED" in done.stdout
    assert ("DRILL" in done.stdout) == ("--inject" in extra)


def test_options_come_from_the_environment_too(burn, monkeypatch):
    for name, value in {
        "DURATION": " 11S ",
        "SIMULATE": "4",
        "GPUS": "3, 1\r",
        "USE_FP8": "True",
        "MIN_TFLOPS": "1000",
        "INJECT": "3:SLOW,1:kill@4",
    }.items():
        monkeypatch.setenv(f"GPU_FRYER_{name}", value)
    done = burn().finish()
    assert [gpu["gpu_idx"] for gpu in done.verdict["gpus"]] == [1, 3]
    assert len(done.of_type("progress")) == 11
    assert (done.codes(1), done.codes(3)) == ({"WorkerKilled"}, {"LowFlops"})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("9", "at least 10 seconds"),
        ("31d", "at most 30 days"),
        ("soon", "'soon' is not a time"),
        ("--nonsense", "--nonsense"),
        ("--tflops-tolerance 101", "0 to 100"),
        ("--min-tflops nan", "number of TFLOPS"),
        ("--memory 20", "90% or a size"),
        ("--checks magic", "'magic' is not one of the checks"),
        ("--simulate 0", "--simulate"),
        ("--gpus ,", "empty"),
        ("--simulate 2 --gpus 2", "--gpus 2 does not name"),
        ("--simulate 2 --inject 2:kill", "not part of this run"),
        ("--simulate 2 --inject 0:melt", "FAULT is one of"),
        ("10 --simulate 2 --inject 0:kill@10", "after the end"),
        ("--inject 0:thermal", "needs --simulate"),
        ("--checks driver", "use gpu-fryer status"),
        ("--checks burn --simulate 1 --inject 0:memory", "needs memory among"),
        ("10 --simulate 1 --inject 0:memory@9", "at most @7"),
        ("10 --simulate 2 --inject 0:slow-link@9", "at most @7"),
        ("--simulate 1 status", "goes first"),
        ("status --format xml", "xml"),
        ("report", "RECORD"),
        ("report no-such-file", "no-such-file"),
    ],
)
def test_a_bad_command_gets_exit_2_and_one_sentence(words, cause, tmp_path):
    done = run(*words.split(), "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert not (tmp_path / "state").exists()


def test_values_as_people_type_them():
    assert [arguments.duration(t) for t in ("60", " 90S\r", "1.5m", "2 H")] == [60, 90, 90, 7200]
    assert {arguments.memory(t) for t in ("20G", "20 gb", "20GiB", "20480m")} == {20 * GIB}
    assert arguments.memory(" 50 % ") == Share(0.5)
    assert arguments.gpus("0, 3,,GPU-AB\r\n") == ["0", "3", "gpu-ab"]
    assert arguments.injections("0 : Kill @ 1m") == [Injection(0, "kill", 60)]


def test_help_and_version():
    assert run("-V").stdout == f"gpu-fryer {__version__}\n"
    assert "--tolerate-software-throttling" in run("-h").stdout


def test_the_parent_imports_no_torch_and_no_nvml():
    code = "import sys, gpu_fryer.cli.burn, gpu_fryer.cli.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "pynvml"} & set(modules)


def test_outside_text_stays_text(driver):
    driver.add(name='Evil\x1b[2J\nAll GPUs "fine"', processes=1)
    done = run(10, *driver.flags)
    assert "\x1b" not in done.stdout
    assert 'Evil\\x1b[2J\\nAll GPUs "fine"' in done.stdout


@pytest.mark.parametrize("stdout", ["closed", "full", "never read"])
@pytest.mark.slow
def test_a_broken_stdout_costs_neither_the_exit_code_nor_the_record(stdout, tmp_path):
    reader, writer = os.pipe()
    if stdout == "closed":
        os.close(reader)
    elif stdout == "full":
        writer = os.open("/dev/full", os.O_WRONLY)
    else:
        os.write(writer, b"x" * 65536)
    line = command(10, "--simulate", 1, "--inject", "0:bitflip", "--record", tmp_path / "record")
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 1
    assert "warning: standard output" in done.stderr
    assert "WrongResult" in run("report", tmp_path / "record").stdout
