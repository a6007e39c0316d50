"""`gpu-fryer status`, and the ledger of last verdicts behind it."""

import shutil
from pathlib import Path

import pytest

from gpu_fryer.events import CheckResult, StandingFault, Xid
from gpu_fryer.units import GIB
from gpu_fryer.verdict.standing import News, merge, news_of
from running import run, status
from streams import fold, judge, stream


def test_a_busy_node_is_judged_on_the_drivers_state_with_no_worker(driver):
    driver.add(processes=3, generation=1).add(field_230=1).add(nvlinks_up=0).add(mask=0x80)
    flags = ["--nvml-lib-path", driver.library]
    assert status(*flags, "--gpus", 0) == (0, set())
    assert status(*flags) == (1, {(1, "ResetRequired"), (2, "NvlinkDown"), (3, "Throttling")})
    assert status(*flags, "--gpus", 0, "--expect-gpus", 5) == (1, {(None, "MissingGpus")})
    assert '"worker"' not in run("status", "--json", *flags).stdout


@pytest.mark.parametrize(
    ("answers", "exit_codes", "word"),
    [
        ({}, (0, 0, 0), "OK"),
        ({"limit_mw": 500000}, (0, 1, 0), "WARNING"),
        ({"remap_failed": 1}, (1, 2, 1), "CRITICAL"),
        ({"celsius": "block"}, (3, 3, 2), "UNKNOWN"),
    ],
)
def test_each_format_has_its_consumers_exit_codes(driver, answers, exit_codes, word):
    flags = ["--nvml-lib-path", driver.add(**answers).library]
    text, nagios, npd = (run("status", "--format", f, *flags) for f in ("text", "Nagios", "npd"))
    assert (text.returncode, nagios.returncode, npd.returncode) == exit_codes
    assert nagios.stdout.startswith(f"GPU {word} - ")
    assert nagios.stdout.count("\n") == npd.stdout.count("\n") == 1
    assert len(npd.stdout.encode()) <= 80
    assert "Last burn: none found" in text.stdout


def test_nagios_takes_a_bad_command_or_a_missing_driver_as_unknown(tmp_path):
    assert run("status", "--format", "nagios", "--nonsense").returncode == 3
    assert run("status", "--format=nagios", "--nvml-lib-path", tmp_path / "a|b").returncode == 3
    assert "|" not in run("status", "--format=nagios", "--nvml-lib-path", tmp_path / "a|b").stdout


def test_a_fault_stands_until_a_run_with_the_failed_check_passes(burn, driver):
    flags = driver.add(2).flags
    drills = ["--inject", "0:memory", "--inject", "1:bitflip"]
    assert burn(10, *flags, "--use-fp8", *drills).finish().statuses == ["unhealthy"] * 2
    both = (1, {(0, "FailedEarlier"), (1, "FailedEarlier")})
    assert status(*flags) == both
    assert status(*flags[:2]) == (0, set()), "a simulation must not touch the real GPUs' status"

    assert burn(10, *flags, "--checks", "burn").finish().status == "healthy"
    assert status(*flags) == both
    assert burn(10, *flags, "--checks", "burn", "--use-fp8").finish().status == "healthy"
    assert status(*flags) == (1, {(0, "FailedEarlier")})

    driver.set(0, processes=1)
    assert burn(10, *flags, "--gpus", 0).finish().status == "inconclusive"
    assert status(*flags) == (1, {(0, "FailedEarlier")})
    driver.set(0, processes=0)
    assert burn(10, *flags, "--checks", "memory").finish().status == "healthy"
    assert status(*flags) == (0, set())


def test_a_fault_is_remembered_even_if_the_run_is_then_killed(burn):
    running = burn(60, "--simulate", 2, "--inject", "1:bitflip@1")
    running.until("wrong_result")
    running.until("progress")
    running.until("progress")
    running.process.kill()
    assert status("--simulate", 2) == (1, {(1, "FailedEarlier")})
    assert "Last burn: inconclusive, 0:00:" in run("status", "--simulate", 1).stdout


def test_a_version_1_entry_is_read_and_a_damaged_one_is_no_pass(driver, tmp_path):
    flags = ["--nvml-lib-path", driver.add(2).library, "--state-dir", tmp_path]
    (folder := tmp_path / "gpus").mkdir()
    shutil.copy(
        Path(__file__).with_name("data") / "ledger-v1.json", folder / f"{driver.uuid(0)}.json"
    )
    (folder / f"{driver.uuid(1)}.json").write_text('{"sta')
    assert status(*flags) == (1, {(0, "FailedEarlier"), (1, "LastBurnUnreadable")})


def test_one_damaged_entry_does_not_cost_another_gpu_its_fault(burn, driver, tmp_path):
    flags = [*driver.add(2).flags, "--state-dir", tmp_path]
    (folder := tmp_path / "simulated-gpus").mkdir()
    (folder / f"{driver.uuid(0)}.json").touch()
    assert "is damaged" in burn(10, *flags, "--inject", "1:bitflip").finish().stderr
    assert status(*flags) == (1, {(0, "LastBurnUnreadable"), (1, "FailedEarlier")})


def test_a_gpu_that_the_last_burn_saw_and_this_run_does_not_is_a_finding(burn, driver):
    burn(10, *driver.add(3).flags, "--inject", "1:bitflip").finish()
    for left, found in ((2, "GpuGone"), (1, "FailedEarlier")):
        driver.count = left
        driver.system(count=left)
        assert (None, found) in status(*driver.flags)[1]
    done = burn(10, *driver.flags).finish()
    assert (done.status, done.codes()) == ("healthy", {"GpuGone"})
    assert status(*driver.flags) == (0, set())


def test_status_says_so_when_it_cannot_find_the_ledger(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME")
    assert status("--simulate", 1) == (0, {(None, "NoStateFolder")})


@pytest.mark.parametrize(
    ("run_name", "verdict", "covered", "memory_gib", "stands"),
    [
        ("later", "healthy", ["burn", "memory", "bf16"], 68, False),
        ("later", "healthy", ["burn", "memory", "bf16"], 2, True),
        ("later", "healthy", ["burn", "memory", "fp8"], 70, True),
        ("later", "inconclusive", ["burn", "memory", "bf16"], 70, True),
        ("the same", "inconclusive", [], 70, False),
    ],
)
def test_what_clears_a_fault(run_name, verdict, covered, memory_gib, stands):
    fault = StandingFault("FatalXid", "", "the same", ["burn", "memory", "bf16"], 70 * GIB)
    news = News(0, "u", run_name, verdict, [], covered, memory_gib * GIB)
    assert merge([fault], news) == [fault] * stands


def test_a_fault_of_the_fabric_stands_against_every_rank():
    wrong = [CheckResult(gpu, "fabric", checked=4, wrong=1) for gpu in range(2)]
    events = stream(10, ["H100"] * 2, extra=wrong, checks=["burn", "fabric"])
    faults = [news.faults for news in news_of(judge(events), fold(events))]
    assert [[(f.code, f.needs) for f in each] for each in faults] == [
        [("FabricMismatch", ["fabric"])]
    ] * 2


def test_a_fault_never_needs_a_check_that_its_gpu_cannot_run():
    seen = [Xid(0, 79), CheckResult(0, "fabric", unsupported=["fabric"])]
    events = stream(10, ["H100"], extra=seen, checks=["burn", "fabric"])
    assert news_of(judge(events), fold(events))[0].faults[0].needs == ["burn", "bf16"]
