"""`gpu-fryer status`, and the stored verdicts behind it."""

import shutil
from pathlib import Path

import pytest

from running import run, status


@pytest.mark.slow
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
@pytest.mark.slow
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


def test_status_says_so_when_it_cannot_find_the_ledger(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME")
    assert status("--simulate", 1) == (0, {(None, "NoStateFolder")})
