"""Real workers and real signals: a verdict always arrives, and blames a GPU only for its own."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from running import alive, run, wait_until


def test_each_drill_is_caught_on_its_own_gpu_alone(burn):
    faults = ["bitflip@3", "slow", "hang@2", "thermal", "power-brake@4", "low-clock", "lost@5"]
    injections = [f"--inject={index}:{fault}" for index, fault in enumerate(faults)]
    done = burn(10, "--simulate", 8, *injections).finish()
    assert done.statuses == ["unhealthy"] * 7 + ["healthy"]
    expected = [
        "WrongResult",
        "LowFlops",
        "Hang",
        "Throttling",
        "Throttling",
        "LowClock",
        "GpuLost",
    ]
    assert [done.codes(index) for index in range(7)] == [{code} for code in expected]
    assert done.results[1]["flops_avg"] / done.results[7]["flops_avg"] == pytest.approx(0.7, 0.03)
    assert len(done.verdict["injected"]) == 7

    (wrong,) = done.of_type("wrong_result")
    assert (int(wrong["expected_bits"], 16) ^ int(wrong["actual_bits"], 16)).bit_count() == 1
    assert wrong["actual_bits"] in done.finding("WrongResult")["message"]
    assert done.results[0]["products_wrong"] == 1


def test_faults_in_the_last_moment_are_caught(burn):
    injections = (
        "--checks",
        "burn",
        "--inject",
        "0:bitflip@9.9",
        "--inject",
        "1:hang@9.9",
        "--inject",
        "2:silent@9.9",
    )
    done = burn(10, "--simulate", 4, *injections, "--inject", "3:thermal@9.5").finish()
    assert done.statuses[3] == "healthy"
    assert [done.codes(i) for i in range(3)] == [{"WrongResult"}, {"Hang"}, {"SensorsSilent"}]


def test_a_gpu_that_does_no_work_is_unhealthy(burn):
    done = burn(10, "--simulate", 2, "--inject", "1:hang").finish()
    assert done.statuses == ["healthy", "unhealthy"]
    assert done.codes(1) == {"Hang", "ZeroFlops"}


def test_a_lone_gpu_that_slows_down_is_unhealthy(burn):
    done = burn(20, "--simulate", 1, "--inject", "0:slow@10", "--use-fp8", "--use-bf16").finish()
    assert "SpeedFell" in done.codes()


@pytest.mark.parametrize(
    ("number", "code"),
    [
        (signal.SIGKILL, "WorkerKilled"),
        (signal.SIGTERM, "WorkerKilled"),
        (signal.SIGSEGV, "WorkerCrashed"),
    ],
)
def test_a_lost_worker_is_replaced_and_its_gpu_judged_on_the_evidence(burn, number, code, tmp_path):
    running = burn(12, "--simulate", 2, cwd=tmp_path)
    running.until("progress", second=3)
    os.kill(running.worker_pid(1), number)
    done = running.finish()
    assert done.statuses == ["healthy", "healthy"]
    assert number.name in done.finding(code, 1)["message"]
    assert len(done.of_type("worker", gpu_idx=1, state="started")) == 2
    assert done.of_type("worker", signal=number.name, oom_kill=False)


def test_an_oom_kill_is_named_only_if_the_counter_rose_and_shrinks_the_worker(burn, host):
    running = burn(15, "--simulate", 1, *host.flags)
    for second, oom_kills in ((2, 0), (7, 1)):
        running.until("progress", second=second)
        assert Path(f"/proc/{running.worker_pid(0)}/oom_score_adj").read_text() == "1000\n"
        host.oom_kills(oom_kills)
        os.kill(running.worker_pid(0), signal.SIGKILL)
    done = running.finish()
    assert [w["oom_kill"] for w in done.of_type("worker", state="killed")] == [False, True]
    sizes = [w["setup"]["memory_bytes"] for w in done.of_type("worker", state="ready")]
    assert sizes[0] == sizes[1] == 2 * sizes[2]
    assert ["by the OOM killer" in f["message"] for f in done.verdict["findings"]] == [False, True]


def test_a_worker_that_keeps_dying_leaves_its_gpu_inconclusive(burn):
    kills = [f"--inject=0:kill@{second}" for second in (1, 3, 5, 7)]
    done = burn(10, "--simulate", 2, *kills).finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert done.codes(0) == {"WorkerKilled", "RestartsUsedUp"}


def test_a_worker_killed_while_starting_is_replaced(burn):
    running = burn(10, "--simulate", 1)
    os.kill(running.until("worker", state="started")["pid"], signal.SIGKILL)
    assert running.finish().codes() == {"WorkerKilled"}
    assert running.status == "healthy"


def test_a_worker_that_aborts_on_a_cuda_error_is_a_fault_of_its_gpu(burn, tmp_path):
    running = burn(10, "--simulate", 1, cwd=tmp_path)
    running.until("progress", second=2)
    pid = running.worker_pid(0)
    backtrace = "frame #1: c10::cuda::check + 0x42\n" * 200
    Path(f"/proc/{pid}/fd/2").write_text(f"what(): CUDA error: unknown error\n{backtrace}")
    os.kill(pid, signal.SIGABRT)
    assert "CUDA error: unknown error" in running.finish().finding("CudaFault", 0)["message"]


@pytest.mark.parametrize(
    ("crashing", "codes", "statuses"),
    [
        ([1], {"RepeatedCrashes"}, ["healthy", "unhealthy"]),
        ([0, 1], {"WorkerUnstable"}, ["inconclusive"] * 2),
    ],
)
def test_repeated_crashes_accuse_a_gpu_if_its_peers_run(burn, tmp_path, crashing, codes, statuses):
    running = burn(20, "--simulate", 2, "--checks", "burn", cwd=tmp_path)
    for second in (2, 8, 14):
        running.until("progress", second=second)
        for gpu in crashing:
            os.kill(running.worker_pid(gpu), signal.SIGSEGV)
    assert running.finish().statuses == statuses
    assert running.codes() == codes | {"WorkerCrashed"}


def test_a_gpu_that_never_comes_back_from_a_crash_does_not_pass(burn, tmp_path):
    running = burn(12, "--simulate", 1, "--checks", "burn", cwd=tmp_path)
    running.until("progress", second=10)
    pid = running.worker_pid(0)
    (server,) = (p for p in running.children("kernels") if p.pid != pid)
    server.suspend()
    os.kill(pid, signal.SIGSEGV)
    assert running.finish().codes() == {"WorkerCrashed", "ShortEvidence"}


def test_a_worker_stopped_from_outside_is_not_a_hung_gpu(burn):
    running = burn(10, "--simulate", 2)
    running.until("progress", second=2)
    os.kill(running.worker_pid(0), signal.SIGSTOP)
    done = running.finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert "stopped from outside" in done.finding("WorkerKilled", 0)["message"]


def test_workers_outlive_the_fork_server_and_can_still_be_replaced(burn):
    running = burn(30, "--simulate", 2, "--inject", "0:kill@3")
    running.until("progress")
    workers = {running.worker_pid(0), running.worker_pid(1)}
    (server,) = (p for p in running.children("kernels") if p.pid not in workers)
    server.kill()
    done = running.finish()
    assert (done.codes(0), done.codes(1)) == ({"WorkerKilled"}, set())
    assert len(done.of_type("worker", gpu_idx=0, state="ready")) == 2


def test_a_killed_parent_takes_everything_along_and_its_record_is_inconclusive(burn, tmp_path):
    record = tmp_path / "record"
    running = burn(60, "--simulate", 3, "--inject", "2:hang@1", "--record", record)
    running.until("progress", second=4)
    wait_until(lambda: '"second":4' in record.read_text())
    os.kill(running.worker_pid(1), signal.SIGSTOP)
    running.process.kill()
    assert len(running.family) >= 7
    wait_until(lambda: not any(map(alive, running.family)), timeout_s=2)

    report = run("report", record)
    assert report.returncode == 3
    assert re.search("CutOff: the record stops after [4-9] of 60 s", report.stdout)
    assert "Host memory: " in report.stdout
    assert "GPU #0: 68" in report.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_gives_a_verdict_on_what_was_seen(burn, number, send):
    running = burn("1h", "--simulate", 2, "--inject", "1:bitflip@2.5")
    running.until("progress", second=3)
    send(running.process.pid, number)
    done = running.finish()
    assert done.statuses == ["inconclusive", "unhealthy"]
    assert done.codes() == {"Interrupted", "WrongResult"}
    assert number.name in done.finding("Interrupted")["message"]


@pytest.mark.parametrize("moment", ["importing", "finding GPUs", "starting workers"])
def test_a_signal_before_the_load_gives_a_verdict_too(burn, moment):
    running = burn("1h", "--simulate", 2)
    if moment == "importing":
        status = Path(f"/proc/{running.process.pid}/status")
        wait_until(lambda: "SigBlk:\t0000000000004a03" in status.read_text() or running.children())
    elif moment == "finding GPUs":
        wait_until(running.children)
    else:
        running.until("worker")
    running.process.terminate()
    assert running.finish().codes() == {"Interrupted"}


def test_a_suspended_run_accuses_no_gpu(burn):
    running = burn(10, "--simulate", 2, "--min-tflops", 600)
    running.until("progress", second=3)
    os.killpg(running.process.pid, signal.SIGSTOP)
    time.sleep(13)
    os.killpg(running.process.pid, signal.SIGCONT)
    done = running.finish()
    assert done.statuses == ["inconclusive", "inconclusive"]
    assert done.codes() == {"Suspended", "SlowUnderContention"}


def test_a_worker_starved_of_cpu_part_way_is_inconclusive(burn):
    running = burn(14, "--simulate", 2)
    running.until("progress", second=4)
    pid, core = running.worker_pid(0), {min(os.sched_getaffinity(0))}
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        for each in (pid, *(hog.pid for hog in hogs)):
            os.sched_setaffinity(each, core)
        os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
        running.until("progress", second=12)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    done = running.finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert "starved of CPU" in str(done.verdict["findings"])


def test_two_runs_never_burn_one_gpu_and_the_next_starts_at_once(burn, tmp_path):
    first = burn(20, "--simulate", 2, "--gpus", 0)
    first.until("progress")
    second = burn(10, "--simulate", 2, "--allow-busy")
    elsewhere = burn(10, "--simulate", 1, "--state-dir", tmp_path / "other")
    assert second.finish().statuses == ["inconclusive", "healthy"]
    assert second.codes() == {"GpuLocked"}
    assert not second.of_type("worker", gpu_idx=0)
    assert elsewhere.finish().status == first.finish().status == "healthy"
    assert burn(10, "--simulate", 2).finish().status == "healthy"


def test_a_process_that_the_run_did_not_start_is_left_alone(tmp_path):
    script = 'sleep 60 >/dev/null 2>&1 & echo $!; exec "$0" -m gpu_fryer --simulate 1 --memory 1M'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    bystander = psutil.Process(int(done.stdout.split()[0]))
    assert done.returncode == 3
    assert alive(bystander)
    bystander.kill()


def test_a_worker_that_cannot_start_says_why(burn, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so: no such file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "libcudart" in burn("--simulate", 2).finish().finding("WrongTorchBuild")["message"]

    (tmp_path / "torch.py").write_text("import os; os.write(2, b'bad glibc'); os._exit(7)")
    done = burn("--simulate", 1).finish()
    assert done.status == "inconclusive"
    assert (
        "exited with code 7; its last output: bad glibc" in done.finding("WorkerCrashed")["message"]
    )
