"""Faults that stand: what clears them, and what does not."""

import json
import os
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import (
    CheckResult,
    FaultSeen,
    Incident,
    LoadFacts,
    Setup,
    Worker,
    WrongResult,
    Xid,
)
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.units import GIB
from gpu_fryer.verdict.judge import conclude
from gpu_fryer.verdict.standing_faults import outcome_of
from running import run, status
from streams import SHAPE, fold, sample, stream
from stubs import put

FAULTS = {
    "bitflip": WrongResult(0, "bf16", 1, "host", 0, 0, "0x0", "0x1", "burn", False),
    "hang": Incident(0, Code.HANG, "it hung", "burn"),
    "xid 48": Xid(0, 48),
    "xid 79": Xid(0, 79),
}
CODES = {"bitflip": "WrongResult", "hang": "Hang", "xid 48": "FatalXid", "xid 79": "FatalXid"}


class Node:
    """Hand-made runs, through the real rules and a real state folder."""

    def __init__(self, folder):
        self.last_burns, self.folder, self.runs = LastBurns(Store(folder, False), "node"), folder, 0

    def burn(
        self,
        seconds=10,
        fault=None,
        at_s=4,
        gib=70,
        gpus=2,
        precision="bf16",
        memory_check=True,
        killed=False,
        read=None,
        identity=None,
        **asked,
    ):
        def healthy(second, gpu):
            (each := sample(gpu)).work[0].precision = precision
            return each

        checks = ["burn", "memory"] if memory_check else ["burn"]
        done = [CheckResult(gpu, "memory", checked=1) for gpu in range(gpus) if memory_check]
        told = stream(seconds, ["H100"] * gpus, read or healthy, done, checks=checks, **asked)
        header, self.runs = told[0], self.runs + 1
        header.run.seed, header.run.state_dir = self.runs, str(self.folder)
        header.detected_gpus[0] = replace(header.detected_gpus[0], **identity or {})
        setup = Setup(gib * GIB, 132, [LoadFacts(precision, SHAPE, True)])
        told[1 : 1 + gpus] = [Worker(gpu, 1, "ready", setup) for gpu in range(gpus)]
        if fault:
            told[gpus + at_s : gpus + at_s] = [FAULTS[fault], FaultSeen(0, Code(CODES[fault]))]
        told[1:1] = self.last_burns.last_burns(header.detected_gpus)
        evidence = fold(told[:-1] if killed else told)
        self.verdict = conclude(evidence).verdict
        for seen in evidence.gpus.values():
            self.last_burns.enter(
                seen.info, outcome_of(seen, self.verdict.findings, evidence), None, {}
            )
        return self.verdict.status

    def clear(self):
        self.last_burns.clear("u0", False, False, lambda codes: None)

    @property
    def action(self):
        return self.verdict.findings[0].action


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize(
    "weaker",
    [
        {"seconds": 39},
        {"gib": 60},
        {"gpus": 1},
        {"precision": "fp8"},
        {"memory_check": False},
        {"killed": True},
        {"same_seed": True},
    ],
)
def test_a_fault_outlasts_a_pass_that_could_not_have_seen_it(node, weaker):
    node.burn(60, "hang", at_s=20)
    assert node.action.endswith("this must pass: gpu-fryer 40 --memory 71680M")
    assert node.burn(**{"seconds": 40} | weaker) == "unhealthy"
    assert node.burn(40, gib=68) == node.burn(gpus=1) == "healthy"


def test_wrong_bits_need_ten_minutes_and_the_second_time_an_operator(node):
    node.burn(10, "bitflip")
    assert (node.burn(599), node.burn(600)) == ("unhealthy", "healthy")
    node.burn(10, "xid 48")
    assert "replace it" in node.action and "gpu-fryer clear GPU-u0 --reason" in node.action
    assert node.burn(3000) == "unhealthy" and "replace it" in node.action
    node.clear()
    assert node.burn() == "healthy"


@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_found_in_more_memory_is_no_duplicate(node, order):
    for gib in (2, 72)[::order]:
        node.burn(10, "hang", gib=gib)
    assert (node.burn(gib=2), node.burn(gib=72)) == ("unhealthy", "healthy")


def test_a_fault_that_recurs_every_night_takes_one_place(node):
    for _ in range(5):
        node.burn(10, "hang")
    assert len(json.loads((node.folder / "gpus/u0.json").read_text())["faults"]) == 1


@pytest.mark.parametrize(
    ("odd", "lenient"),
    [
        ({"tflops": 500}, {"tflops_tolerance": 50}),
        ({"throttled_s": {"SW_THERMAL_SLOWDOWN": 1}}, {"tolerate_software_throttling": True}),
    ],
)
def test_a_pass_under_looser_limits_clears_nothing(node, odd, lenient):
    def read(second, gpu):
        return sample(gpu, **({} if gpu else odd))

    assert node.burn(read=read) == node.burn(60, read=read, **lenient) == "unhealthy"
    assert node.burn(20) == "healthy"


def test_the_printed_command_has_the_sites_own_limits(node):
    node.burn(10, "hang", tolerate_software_throttling=True, tflops_tolerance=15)
    assert node.action.endswith("--tolerate-software-throttling --tflops-tolerance 15")


def test_a_fault_of_the_first_format_needs_ten_minutes(node):
    entry = json.loads((Path(__file__).with_name("data") / "ledger-v1.json").read_text())
    entry["faults"] = [entry["faults"][0] | {"code": "Hang"}]
    put(node.folder / "gpus/u0.json", json.dumps(entry))
    assert (node.burn(599), node.burn(600)) == ("unhealthy", "healthy")


def test_a_mig_slices_fault_outlasts_the_slice(node):
    def part(name):
        return {"uuid": f"MIG-{name}", "mig_parent": "u0"}

    node.burn(10, "hang", gib=9, identity=part("a"))
    assert node.burn(gib=9, identity=part("b")) == "unhealthy" and "MIG off" in node.action
    assert node.burn() == "healthy"
    node.burn(10, "hang", gib=9, identity=part("a"))
    assert node.burn(gib=9, identity=part("a")) == "healthy"


_RUNS = st.fixed_dictionaries(
    {
        "seconds": st.sampled_from([10, 10, 18, 40, 600]),
        "fault": st.sampled_from([None] * 6 + [*FAULTS]),
        "at_s": st.sampled_from([2, 9]),
        "gib": st.sampled_from([2, 70, 70]),
        "gpus": st.sampled_from([1, 2, 2]),
        "precision": st.sampled_from(["bf16", "bf16", "fp8"]),
        "memory_check": st.sampled_from([True, True, False]),
        "killed": st.sampled_from([False, False, False, True]),
    }
)


def could_have_seen(later, failed):
    least_s = 600 if failed["fault"] == "bitflip" else 2 * failed["at_s"]
    return (
        not (later["fault"] or later["killed"])
        and later["seconds"] >= least_s
        and later["precision"] == failed["precision"]
        and all(later[name] >= failed[name] for name in ("gib", "gpus", "memory_check"))
    )


@settings(max_examples=150)
@given(st.lists(st.one_of(_RUNS, _RUNS, _RUNS, _RUNS, st.just("clear")), min_size=2, max_size=7))
def test_a_fault_stands_exactly_until_a_covering_pass_or_clear(steps):
    with tempfile.TemporaryDirectory() as folder:
        node, known, bit_errors = Node(Path(folder)), [], 0
        for step in steps:
            if step == "clear":
                node.clear()
                known, bit_errors = [], 0
                continue
            bit_errors += step["fault"] in ("bitflip", "xid 48")
            known = [
                failed
                for failed in known
                if not could_have_seen(step, failed)
                or (bit_errors >= 2 and failed["fault"] in ("bitflip", "xid 48"))
            ] + [step] * bool(step["fault"])
            assert (node.burn(**step) == "unhealthy") == bool(known)


def test_an_epilog_does_not_erase_what_a_soak_found_and_the_printed_command_does(burn, tmp_path):
    flags, metrics = ["--simulate", 2, "--state-dir", tmp_path], tmp_path / "m.prom"
    found = burn(14, *flags, "--inject", "1:xid@7", "--use-fp8").finish().finding("FatalXid")
    assert found["action"].endswith(found["command"])
    done = burn(10, *flags, "--use-fp8", "--prometheus", metrics).finish()
    assert done.statuses == ["healthy", "unhealthy"]
    assert done.finding("FailedEarlier")["command"] == found["command"]
    assert 'gpu_fryer_verdict{drill="true",status="unhealthy"} 1' in metrics.read_text()
    assert status(*flags) == (1, {(1, "FailedEarlier")})
    assert status("--state-dir", tmp_path)[1] <= {(None, "NoDriver")}
    assert run("report", tmp_path / "drills").returncode == 1

    assert burn(*shlex.split(found["command"])[1:]).finish().status == "healthy"
    assert status(*flags) == (0, set()) and run("report", tmp_path / "drills").returncode == 0


def test_drills_repeat_under_the_default_state_folder_and_clear_ends_a_fault(burn):
    burn(10, "--simulate", 2, "--inject", "0:bitflip,1:bitflip").finish()
    assert burn(10, "--simulate", 2).finish().status == "healthy"
    for words in (["--reason", "x"], [1], [1, "--reason", " "], [2, "--reason", "x"]):
        assert run("clear", "--simulate", 2, *words).returncode == 2
    done = run("clear", " 1", "--simulate", 2, "--reason", "riser \x1b[2J swapped")
    assert done.returncode == 0
    assert "Cleared WrongResult on GPU 1" in done.stdout and "against GPU 0" in done.stdout
    assert status("--simulate", 2) == (1, {(0, "FailedEarlier")})
    assert "cleared       WrongResult by " in (text := run("history", "--simulated").stdout)
    assert "riser \\x1b[2J swapped" in text

    done = run(
        "clear", "all", "--simulate", 2, "--json", env={"GPU_FRYER_REASON": "x"} | os.environ
    )
    assert [gpu["gpu_idx"] for gpu in json.loads(done.stdout)["gpus"]] == [0]
    assert status("--simulate", 2) == (0, set())


def test_a_damaged_entry_blocks_no_fault_and_is_no_pass_until_it_is_cleared(burn, driver, tmp_path):
    flags = [*driver.add(2).flags, "--state-dir", tmp_path]
    (folder := tmp_path / "simulated-gpus").mkdir()
    for name in (driver.uuid(0), driver.uuid(1), f"history-{driver.uuid(1)}"):
        (folder / f"{name}.json").write_text('{"sta')
    done = burn(10, *flags, "--inject", "1:bitflip").finish()
    assert (done.statuses, done.stderr) == (["inconclusive", "unhealthy"], "")
    unreadable = {(0, "LastBurnUnreadable"), (1, "LastBurnUnreadable")}
    assert status(*flags) == (1, {(1, "FailedEarlier"), *unreadable})
    assert [path.read_text() for path in folder.glob("*.damaged-*")] == ['{"sta'] * 3
    run("clear", 0, 1, *flags, "--reason", "tested")
    assert status(*flags) == (0, set())


@pytest.mark.parametrize("way_out", ["replaced", "cleared"])
def test_a_failed_card_that_vanishes_keeps_the_node_unhealthy(burn, driver, tmp_path, way_out):
    state = ["--state-dir", tmp_path]
    burn(10, *driver.add(3).flags, *state, "--inject", "1:bitflip").finish()
    driver.count = 1
    driver.system(count=1)
    assert burn(10, *driver.flags, *state).finish().codes() == {"FailedEarlier", "GpuGone"}
    assert status(*driver.flags, *state) == (1, {(None, "FailedEarlier")})
    if way_out == "replaced":
        driver.add(uuid=f"GPU-{driver.uuid(9)}")
    else:
        run("clear", "--node", *driver.flags, *state, "--reason", "removed")
    assert status(*driver.flags, *state) == (0, {(None, "GpuGone")})


def test_a_card_that_was_dead_during_a_burn_is_remembered(burn, driver, tmp_path):
    flags = [*driver.add(2).flags, "--state-dir", tmp_path]
    burn(10, *flags).finish()
    driver.set(1, all="!999")
    assert burn(10, *flags).finish().statuses == ["healthy", "unhealthy"]
    driver.set(1, all=None)
    assert status(*flags) == (1, {(1, "FailedEarlier")})


def test_status_is_not_ok_after_a_burn_that_could_not_work_on_a_gpu(burn, driver, tmp_path):
    flags = driver.add().flags
    (tmp_path / "torch.py").write_text("raise ImportError('broken')")
    burn(10, *flags, env=os.environ | {"PYTHONPATH": str(tmp_path)}).finish()
    assert status(*flags) == (3, {(0, "LastBurnIncomplete")})
    interrupted = burn(10, *flags)
    interrupted.until("progress")
    interrupted.process.terminate()
    interrupted.finish()
    assert status(*flags) == (3, {(0, "LastBurnIncomplete")})
    assert burn(10, *flags).finish().status == "healthy"
    driver.set(0, processes=1)
    assert burn(10, *flags).finish().codes() == {"GpuBusy"}
    assert status(*flags) == (0, set())


def test_a_run_that_is_locked_out_leaves_the_live_runs_record_alone(burn, tmp_path):
    flags = [10, "--simulate", 1, "--record", record := tmp_path / "record"]
    (live := burn(*flags)).until("progress")
    assert "another run is still writing it" in burn(*flags).finish().stderr
    assert list(map(json.loads, record.read_text().splitlines()))[:3] == live.events[:3]
    assert live.finish().exit_code == run("report", record).returncode == 0
