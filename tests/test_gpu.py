"""The real CUDA path. Run with: scripts/test -m gpu"""

import subprocess
import sys
from pathlib import Path

import pytest

from running import run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.xdist_group("gpu"),
    pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="there is no NVIDIA GPU"),
]


@pytest.mark.parametrize("flags", [[], ["--use-fp8"], ["--use-fp32"], ["--memory", "2G"]], ids=str)
def test_a_healthy_gpu_passes_with_every_product_checked(burn, flags):
    done = burn(10, *flags).finish()
    if "PrecisionUnsupported" in done.codes():
        pytest.skip("this GPU has no FP8")
    assert done.status == "healthy", done.verdict
    assert "GpuShared" not in done.codes()
    for place, result in enumerate(done.results):
        samples = [line["gpus"][place] for line in done.of_type("progress")]
        assert all(
            (sample["nops"] or sample["check"]) and sample["temp_celsius"] for sample in samples
        )
        assert set(result["checks"]) == {"memory", "arithmetic", "host-link", "peer-link"}
        assert result["products_checked"] == sum(sample["nops"] for sample in samples)


def test_the_whole_budget_can_be_taken_and_precisions_can_share_it(burn):
    done = burn(10, "--gpus", 0, "--memory", "100%", "--use-bf16", "--use-fp32").finish()
    if "PrecisionUnsupported" in done.codes():
        pytest.skip("this GPU has no BF16")
    assert (done.status, done.codes() - {"PowerLimitLowered"}) == ("healthy", set())
    speeds = done.results[0]["flops_by_precision"]
    assert speeds["tf32"] > 0.2 * speeds["bf16"], "FP32 did not use the tensor cores"


def test_one_flipped_bit_is_caught_and_located(burn):
    done = burn(10, "--gpus", 0, "--inject", "0:bitflip@3").finish()
    (wrong,) = done.of_type("wrong_result")
    assert (int(wrong["expected_bits"], 16) ^ int(wrong["actual_bits"], 16)).bit_count() == 1
    assert done.status == "unhealthy"


def test_a_killed_worker_is_replaced_and_computes_the_same_bits(burn):
    done = burn(20, "--gpus", 0, "--checks", "burn", "--inject", "0:kill@6").finish()
    assert done.status == "healthy", done.verdict
    first, second = done.of_type("digest", seed=done.events[0]["run"]["seed"] + 1)
    assert first == second


def test_slowing_down_is_caught(burn):
    assert "SpeedFell" in burn(16, "--gpus", 0, "--inject", "0:slow@7").finish().codes()


def test_a_gpu_that_another_job_holds_is_left_alone(burn):
    job = "import torch; x = torch.ones(1 << 29, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", job], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        done = burn(10, "--gpus", 0).finish()
        holder.communicate(b"\n")
    assert done.codes() == {"GpuBusy"}


@pytest.mark.parametrize(
    ("check", "code"),
    [
        ("memory", "MemoryMismatch"),
        ("arithmetic", "WrongArithmetic"),
        ("host-link", "HostLinkMismatch"),
        ("march", "MemoryMismatch"),
        ("sm", "SmMismatch"),
        ("training", "TrainingMismatch"),
    ],
)
def test_one_flipped_bit_is_caught_by_each_check(burn, check, code):
    done = burn(10, "--gpus", 0, f"--checks=default,{check}", f"--inject=0:{check}").finish()
    assert [f["code"] for f in done.verdict["findings"] if f["severity"] != "warning"] == [code]


def test_every_check_passes_and_status_remembers_it(burn):
    done = burn(10, "--checks", "all").finish()
    assert done.status == "healthy", done.verdict
    assert not [name for name in done.verdict["gpus"][0]["unsupported"] if name.endswith(" fp64")]
    assert not done.codes() & {"CheckNotRun", "NotRepeatable"}
    setup = done.of_type("worker", gpu_idx=0, state="ready")[0]["setup"]
    assert done.results[0]["checks"]["sm"]["sms_reached"] == setup["sm_count"]
    assert "Last burn: healthy" in run("status").stdout


def test_the_fabric_check_runs_on_nccl_with_one_rank(tmp_path):
    script = Path(__file__).with_name("one_rank.py")
    done = subprocess.run(
        [sys.executable, script, tmp_path / "store"], text=True, capture_output=True
    )
    assert done.stdout.splitlines()[-1:] == ["4 checked, 1 wrong"], done.stderr


def test_two_workers_on_one_gpu_copy_through_each_others_memory():
    script = Path(__file__).with_name("two_workers.py")
    done = subprocess.run([sys.executable, script], text=True, capture_output=True, timeout=120)
    expected = ["5 checked, 0 wrong, None", "5 checked, 4 wrong, None"]
    assert done.stdout.splitlines() == expected, done.stderr
