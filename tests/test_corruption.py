"""The checks for silent corruption: march, sm, training, and the vote across a fleet."""

import ctypes
import itertools
import json
import os
import shlex
import time
import weakref
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import modelled_faults
from faulty import Faulty, Rig
from fleets import events
from gpu_fryer.output.stdout import json_line
from gpu_fryer.processes.protocol import DeviceFacts, RunCheck
from gpu_fryer.records.events import CheckResult, Digest, WrongDigest
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import march, training
from gpu_fryer_kernels.devices import libcuda
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.training import case as cases
from gpu_fryer_kernels.training.digests import OperatorDigests
from gpu_fryer_kernels.training.step import Step
from gpu_fryer_kernels.triton_kernels import cubins
from gpu_fryer_kernels.triton_kernels.catalog import ARCHITECTURES, VARIANTS
from gpu_fryer_kernels.triton_kernels.launch import CubinKernels
from running import run
from streams import SHAPE, findings, judge, sample, stream
from stubs import put

CPU = torch.device("cpu")


def small_rig(**more):
    return Rig(Faulty(), budget_bytes=GIB, **more)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernels_compile_with_no_c_compiler_and_launch(
    architecture, libraries, driver, monkeypatch
):
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.setattr(os, "getppid", os.getpid)  # so that other tests do not hold the lock
    monkeypatch.setattr(libcuda, "_library", lambda: ctypes.CDLL(libraries / "libcuda.so.1"))
    bundle = cubins.bundle_for(architecture)
    assert {name: cubin.parameters for name, cubin in bundle.items()} == {
        name: 6 if name == "units" else 9 for name in VARIANTS
    }
    one, other, kernels = torch.zeros(4), torch.zeros(4), CubinKernels(bundle, stream=0)
    kernels.launch("rewrite", 2**22, one, other, 5, 4, -1, 2**62, -1)
    assert (driver.folder / "launches").read_text().split() == [
        *("march", str(2**22), "128", str(one.data_ptr()), str(other.data_ptr())),
        *("5", "4", "-1", str(2**62), "-1", "0", "0"),
    ]
    monkeypatch.setattr("sys.executable", "/nonexistent")
    assert cubins.bundle_for(architecture) == bundle, "it should come from the cache"


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from(["stuck", "paired", "aliased"]), st.integers())
def test_a_march_catches_every_stuck_paired_and_aliased_cell(fault, seed):
    rig = small_rig()
    with modelled_faults.faulty(rig.context, getattr(modelled_faults, fault), Random(seed)):
        result = rig.run_check("march")
    assert result.wrong and rig.mismatches
    assert result.error_pattern == {"stuck": "one word", "paired": "one row"}.get(
        fault, result.error_pattern
    )


@pytest.mark.parametrize(
    ("flips", "pattern"),
    [
        ({7: 63, 9: 63}, "one row"),
        ({7: 5, 5000: 5}, "one bit"),
        ({7: 5, 5000: 6}, "scattered"),
        ({}, None),
    ],
)
def test_a_march_says_what_its_errors_share(flips, pattern):
    rig = small_rig()

    def flip(step):
        for place, bit in flips.items() if not step else ():
            rig.context.arena[8 * place + bit // 8] ^= 1 << bit % 8

    result = rig.run_check("march", flip)
    assert (result.wrong, result.error_pattern) == (len(flips), pattern)
    for found in rig.mismatches:
        assert (
            int(found.expected_bits, 16) ^ int(found.actual_bits, 16)
            == 1 << flips[found.offset // 8]
        )


@pytest.mark.slow
def test_with_enough_time_a_march_finds_a_cell_that_leaks():
    rig, result = small_rig(), CheckResult(0, "march")
    changed_at, before = time.monotonic(), None
    for _ in march.run(rig.context, RunCheck("march", 1, 4), result):
        if (now := rig.context.arena[:8].tolist()) != before:
            changed_at, before = time.monotonic(), now
        elif time.monotonic() - changed_at > 0.5:
            rig.context.arena[0] &= 0xFE
    assert (result.wrong, result.error_pattern) == (1, "one word")


@pytest.mark.slow
def test_an_sm_whose_unit_is_wrong_is_named_with_that_unit(monkeypatch):
    rig = small_rig()
    rig.context.kernels()
    from triton.runtime.interpreter import interpreter_builder as builder

    def wrong_on_57(*operands):
        result = exp2(*operands)
        result.data.view("u4").flat[3] ^= next(programs) == 57
        return result

    exp2, programs = builder.create_exp2, itertools.count()
    monkeypatch.setattr(builder, "create_exp2", wrong_on_57)
    result = rig.run_check("sm")
    assert (result.wrong, result.sms_reached) == (1, 132)
    assert rig.mismatches[0].where == "SM 57 (perhaps the special-function unit)"


@given(st.integers(0, 2**32), st.integers(1, 200), st.integers(7, 12), st.floats(0.75, 300))
def test_a_training_case_fits_its_gpu(seed, sm_count, major, arena_gib):
    case = cases.choose(seed, DeviceFacts(0, False, (major, 0), sm_count), arena_gib * GIB, False)
    assert not case.tokens % case.length and not 2 * case.tokens % case.experts
    assert case.tokens * case.width * 300 < arena_gib * GIB
    assert case.precision != "bf16" or major >= 8


@pytest.mark.parametrize("seed", range(6))
def test_a_training_step_repeats_on_finite_and_varied_values(seed):
    def inspect(output):
        assert output.isfinite().all()
        filled.append(float((output != 0).double().mean()))

    step, filled, runs = Step(cases.choose(seed, Faulty().facts, GIB, True), CPU), [], []
    for _ in range(2):
        with OperatorDigests(CPU, inspect) as recorder:
            step.run()
        runs.append(torch.stack(recorder.digests).tolist())
    assert runs[0] == runs[1] and sorted(filled)[len(filled) // 4] > 0.9
    for word in (
        "attention",
        "backward",
        "norm",
        "softmax",
        "silu",
        "gather",
        "index_add",
        "addcdiv",
    ):
        assert any(word in name for name in recorder.names)


@settings(max_examples=10)
@given(st.integers(0, 2), st.integers(0, 999), st.integers(), st.integers(0, 99))
def test_a_flipped_bit_in_any_operator_is_caught_and_named(repeat, place, where, seed):
    rig, order = small_rig(), RunCheck("training", seed, 0, same_seed=True)
    list(training.run(rig.context, order, result := CheckResult(0, "training")))
    names = rig.digests[0].part_names
    number = repeat * len(names) + place % len(names)
    modelled_faults.flip_in_an_operator(rig.context, number, where)
    list(training.run(rig.context, order, result))
    assert (result.wrong, rig.mismatches[0].where) == (1, names[place % len(names)])


def test_training_leaves_no_step_alive_and_a_late_difference_is_judged_in_full(monkeypatch):
    rig, alive, init = small_rig(), weakref.WeakSet(), Step.__init__
    monkeypatch.setattr(Step, "__init__", lambda self, *more: alive.add(self) or init(self, *more))
    rig.run_check("training")
    assert not alive
    modelled_faults.flip_in_an_operator(rig.context, 3 * len(rig.digests[0].part_names) - 1, 0)
    rig.run_check("training")
    assert (rig.mismatches[0].agreeing, rig.mismatches[0].results) == (7, 8)


def test_an_operator_that_varies_does_not_hide_a_slow_gpu():
    extra = [CheckResult(gpu, "training", checked=8) for gpu in range(3)]
    extra += [WrongDigest(gpu, "training", 1, "mm", "0x0", "0x1", 2, 8) for gpu in range(3)]
    told = stream(10, ["H100"] * 3, lambda _, gpu: sample(gpu, 682 if gpu else 400), extra)
    assert (0, "LowFlops") in findings(told)


def test_the_arena_can_be_freed_and_its_views_work_again():
    arena = torch.zeros(64, dtype=torch.uint8)
    view = arena[8:].view(torch.int64)
    with CudaDevice.freed(None, arena):
        assert arena.untyped_storage().nbytes() == 0
    view.fill_(-1)
    assert arena[8:].tolist() == [255] * 56


@pytest.mark.parametrize(
    ("count", "agreeing", "expected"),
    [
        (1, {0: 7}, {0: "TrainingMismatch"}),
        (1, {0: 2}, {0: "ResultsDisagree"}),
        (4, {0: 2}, {0: "TrainingMismatch"}),
        (2, {0: 1, 1: 3}, dict.fromkeys(range(2), "NotRepeatable")),
        (2, {0: 7, 1: 7}, dict.fromkeys(range(2), "NotRepeatable")),
        (8, {0: 7, 1: 7}, dict.fromkeys(range(2), "ResultsDisagree")),
        (4, dict.fromkeys(range(3), 7), dict.fromkeys(range(3), "NotRepeatable")),
    ],
)
def test_an_operator_that_does_not_repeat_accuses_nobody(count, agreeing, expected):
    extra = [CheckResult(gpu, "training", checked=8) for gpu in range(count)]
    extra += [
        WrongDigest(gpu, "training", 1, f"mm (operator {gpu})", "0x0", "0x1", its, 8)
        for gpu, its in agreeing.items()
    ]
    told = stream(10, ["H100"] * count, extra=extra, checks=["burn", "training"])
    assert findings(told) == set(expected.items())


def test_an_operator_that_varies_does_not_hide_a_fault_in_another():
    extra = [CheckResult(gpu, "training", checked=8) for gpu in range(2)]
    extra += [WrongDigest(gpu, "training", 1, "mul", "0x0", "0x1", 7, 8) for gpu in range(2)]
    extra += [WrongDigest(1, "training", 2, "softmax (operator 9)", "0x0", "0x1", 7, 8)]
    worst, _ = judge(stream(10, ["H100"] * 2, extra=extra, checks=["burn", "training"])).findings
    assert (worst.gpu_idx, worst.code.value) == (1, "TrainingMismatch")
    assert "softmax" in worst.message and "--seed 2 " in worst.reproduce


def test_a_gpu_that_always_differs_from_its_peers_has_the_first_operator_named():
    names = ["embedding", "softmax", "mm"]
    parts = ["aaaabbbbcccc", "aaaabbbbcccc", "aaaab0b0c0c0"]
    extra = [
        Digest(n, "bf16", SHAPE, 5, p, "training", False, p, names) for n, p in enumerate(parts)
    ]
    (finding,) = judge(stream(10, ["H100"] * 3, extra=extra)).findings
    assert finding.gpu_idx == 2 and finding.message.endswith("The first to differ is softmax")
    assert "--checks training --seed 5 --same-seed" in finding.reproduce


@pytest.mark.parametrize(
    ("digests", "software", "expected"),
    [
        ("aaa", "xxx", {}),
        ("aab", "xxx", {"n2": "OddResult"}),
        ("aab", "xxy", {}),
        ("ab", "xx", {"n0": "ResultsDisagree", "n1": "ResultsDisagree"}),
        ("aaabb", "xxxxx", {"n3": "OtherDigests", "n4": "OtherDigests"}),
    ],
)
def test_lone_gpus_of_one_model_and_software_vote_across_the_fleet(
    tmp_path, digests, software, expected
):
    for number, (digest, its_software) in enumerate(zip(digests, software, strict=True)):
        told = events(f"n{number}", gpus=1, cards=f"c{number}")
        told[1].setup.software = its_software
        told.insert(2, Digest(0, "fp8", SHAPE, 1, digest, "burn", False))
        (tmp_path / f"{number}.jsonl").write_bytes(b"".join(map(json_line, told)))
    lines = map(json.loads, run("report", "--json", tmp_path).stdout.splitlines())
    rows = [line for line in lines if line["type"] == "node" and line["findings"]]
    assert {row["node"]: row["findings"][0]["code"] for row in rows} == expected
    assert all(row["gpus"][0]["status"] == row["status"] for row in rows)


def add_run(folder, node, digest, day=1, seed=1, software="x", gpus=1, repeats=None):
    """Its one case has the seed 9 times that of the run, unless it `repeats` a case."""
    told = events(node, gpus=gpus, cards=node, day=day)
    told[0].run.seed, told[0].run.same_seed = repeats or seed, bool(repeats)
    for gpu in range(gpus):
        told[1 + gpu].setup.software = software
        facts = ("bf16", SHAPE, repeats or 9 * seed, digest, "training", False)
        told.insert(1 + gpus, Digest(gpu, *facts, f"aaaa{digest * 4}", ["norm", "softmax"]))
    (folder / f"{node}.{day}.jsonl").write_bytes(b"".join(map(json_line, told)))


def test_an_outvoted_gpu_is_cleared_only_by_a_run_that_other_nodes_confirm(tmp_path):
    for node, digest in (("a", "1"), ("b", "1"), ("c", "2")):
        add_run(tmp_path, node, digest)
    said = run("report", tmp_path).stdout
    assert "The first to differ is softmax" in said and "between nodes: 3 of 3 GPUs" in said
    for weaker in ({"seed": 2}, {"software": "y"}, {"repeats": 1}):
        add_run(tmp_path, "c", "2", day=2, **weaker)
        assert run("report", tmp_path).returncode == 1, weaker
    add_run(tmp_path, "c", "1", day=2, software="y")
    assert run("report", tmp_path).returncode == 0
    for node in "abc":
        add_run(tmp_path, node, "3", day=2, software="y")
    assert run("report", tmp_path).returncode == 0


def test_the_repeat_of_a_case_is_compared_with_the_fleet(tmp_path):
    for node in "ab":
        add_run(tmp_path, node, "1")
    add_run(tmp_path, "c", "2", repeats=9)
    add_run(tmp_path, "d", "2", seed=5)
    done = run("report", tmp_path)
    assert done.stdout.endswith("unhealthy: c\n") and "between nodes: 3 of 4 GPUs" in done.stdout


def test_one_node_does_not_outvote_a_smaller_one(tmp_path):
    add_run(tmp_path, "a", "1", gpus=3)
    add_run(tmp_path, "b", "2", gpus=2)
    assert run("report", tmp_path).returncode == 3


def test_each_injected_fault_is_named_and_its_command_repeats_just_that_case(burn, tmp_path):
    faults = [f"--inject={gpu}:{check}" for gpu, check in enumerate(("march", "sm", "training"))]
    done = burn(10, "--simulate=4", "--checks=march,sm,training", *faults).finish()
    assert [(f["gpu_idx"], f["code"]) for f in done.verdict["findings"]] == [
        (0, "MemoryMismatch"),
        (1, "SmMismatch"),
        (2, "TrainingMismatch"),
    ]
    (wrong,) = done.of_type("wrong_digest", check="training")
    (good,) = done.of_type("digest", gpu_idx=3, check="training", seed=wrong["seed"])
    words = shlex.split(done.finding("TrainingMismatch")["reproduce"])[2:]
    again = burn(10, *words, "--record", tmp_path / "record").finish()
    assert good["digest"] in run("report", tmp_path / "record").stdout
    assert again.statuses == ["healthy"]
    assert [each["digest"] for each in again.of_type("digest")] == [good["digest"]]


def test_kernels_that_cannot_be_loaded_are_listed_as_not_run(burn, tmp_path):
    put(tmp_path / "triton/__init__.py", "raise ImportError('no Triton here')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = burn(10, "--simulate=1", "--checks=burn,march,sm", env=environment).finish()
    assert done.status == "healthy" and "no Triton here" in done.finding("CheckNotRun")["message"]
    assert {"march", "sm"} <= set(done.verdict["gpus"][0]["not_run"])
