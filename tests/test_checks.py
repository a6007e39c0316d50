"""The checks beside the burn: each on faulty devices, and all of them in real runs."""

import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from faulty import Faulty, Rig
from gpu_fryer.checks import DEFAULT_CHECKS
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.planning.schedule import make_schedule
from gpu_fryer.units import GIB


@given(st.integers(10, 30 * 86400), st.sets(st.sampled_from([*DEFAULT_CHECKS, "pulse", "fabric"])))
def test_the_burn_keeps_two_thirds_and_every_check_has_time(duration_s, others):
    schedule = make_schedule(duration_s, {"burn", *others})
    assert schedule.rounds * schedule.burn_s >= 2 / 3 * duration_s
    assert schedule.burn_s + sum(schedule.check_s.values()) <= schedule.round_s <= 120
    assert set(schedule.check_s) == others - {"burn", "driver", "node"}
    assert all(seconds > 0.1 for seconds in schedule.check_s.values())


def test_memory_holds_every_bit_both_ways_and_no_word_twice():
    rig, snapshots = Rig(Faulty()), []
    words = rig.context.arena.view(torch.int64)
    result = rig.run_check("memory", lambda _: snapshots.append(words.clone()))
    assert (result.wrong, result.covered_bytes) == (0, rig.context.arena.nbytes * 128**2)
    assert len(snapshots[0].unique()) == len(words)
    assert torch.stack([snapshot == ~snapshots[0] for snapshot in snapshots]).any(0).all()


@settings(max_examples=40)
@given(st.floats(0, 0.9999), st.integers(0, 63), st.booleans(), st.integers(1, 20))
def test_a_bit_of_memory_that_is_stuck_either_way_is_located(where, bit, value, budget_gib):
    rig = Rig(Faulty(), budget_bytes=budget_gib * GIB)
    arena, moved = rig.context.arena, rig.context.device.moved
    offset = int(where * len(arena)) // 8 * 8
    byte, mask = offset + bit // 8, 1 << bit % 8

    def stick(*traffic):
        moved(*traffic)
        arena[byte] = int(arena[byte]) & ~mask | mask * value

    rig.context.device.moved = stick
    assert rig.run_check("memory").wrong == 1
    (found,) = rig.mismatches
    assert found.offset == offset
    assert int(found.expected_bits, 16) ^ int(found.actual_bits, 16) == 1 << bit


def test_two_addresses_that_reach_one_place_are_caught():
    rig = Rig(Faulty())
    words, moved = rig.context.arena.view(torch.int64), rig.context.device.moved
    rig.context.device.moved = lambda *traffic: (moved(*traffic), words[:16].copy_(words[32:48]))
    assert rig.run_check("memory").wrong


def test_arithmetic_covers_every_mode_on_two_kinds_of_data():
    rig = Rig(Faulty())
    result = rig.run_check("arithmetic")
    assert (set(result.modes), result.unsupported, result.wrong) == (set(PRECISIONS), [], 0)
    assert len({(each.precision, each.sparse, each.digest) for each in rig.digests}) == 14


@pytest.mark.parametrize("precision", ["bf16", "fp8", "fp64", "int8"])
def test_sparse_operands_are_a_tenth_filled(precision):
    matrices = Rig(Faulty(), precision).load.matrices
    matrices.renew(1, sparse=True)
    assert (matrices.b.double() != 0).double().mean() == pytest.approx(0.1, abs=0.02)


def test_modes_that_a_gpu_or_its_torch_lacks_are_listed_and_fail_nothing():
    def refuse(out):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling cublasLtMatmul")

    result = Rig(Faulty(refuse, "int8", capability=(7, 5)), "fp16").run_check("arithmetic")
    assert (result.modes, result.wrong) == (["fp64", "fp32", "fp16"], 0)
    assert result.unsupported == ["tf32", "bf16", "fp8", "int8"]


@pytest.mark.parametrize("mode", [mode for mode in PRECISIONS if mode != "bf16"])
@pytest.mark.parametrize("place", [(3, 5), (slice(None), 5)], ids=["one unit", "all alike"])
def test_a_unit_that_gives_the_same_wrong_answer_every_time_is_caught(mode, place):
    def lowest_bit_flipped(out):
        out.view(torch.int64 if mode == "fp64" else torch.int32)[place] ^= 1

    rig = Rig(Faulty(lowest_bit_flipped, only_in=mode))
    assert not rig.run().mismatches, "the burn alone should not see it"
    assert rig.run_check("arithmetic").wrong
    assert {(found.check, found.precision) for found in rig.mismatches} == {("arithmetic", mode)}


def test_a_wrong_copy_is_put_down_to_its_direction():
    rig, copies = Rig(Faulty()), iter(range(99))
    pinned, moved = rig.context.pinned, rig.context.device.moved
    rig.context.device.moved = lambda *traffic: (moved(*traffic), next(copies) or pinned[7].add_(1))
    assert rig.run_check("host-link").wrong == 1
    assert [(found.where, found.offset) for found in rig.mismatches] == [("a copy to the host", 56)]


@pytest.mark.smoke
def test_the_shortest_run_does_each_default_check_once_and_the_burn_keeps_its_figures(burn):
    done = burn(10, "--simulate", 8).finish()
    assert (done.status, done.codes()) == ("healthy", set())
    for gpu, result in zip(done.verdict["gpus"], done.results, strict=True):
        ran = [each["check"] for each in done.of_type("check", gpu_idx=gpu["gpu_idx"])]
        assert ran == ["arithmetic", "memory", "host-link", "peer-link"]
        assert set(DEFAULT_CHECKS) - set(gpu["checked"]) == {"node"}
        assert gpu["not_run"] == ["node", "fabric", "pulse", "march", "sm", "training"]
        assert gpu["unsupported"] == ["retired pages"]
        assert result["memory_share"] > 0.85
        assert result["burn_result"]["flops_min"] == pytest.approx(682e12, rel=0.02)
    assert not any(gpu["check"] for line in done.of_type("progress")[:6] for gpu in line["gpus"])


@pytest.mark.smoke
def test_a_fault_in_each_check_is_caught_by_that_check_on_that_gpu_alone(burn):
    caught = {
        "memory": "MemoryMismatch",
        "arithmetic": "WrongArithmetic",
        "host-link": "HostLinkMismatch",
        "fabric": "FabricMismatch",
        "pulse": "WrongResult",
        "ecc": "UncorrectableEcc",
        "xid": "FatalXid",
    }
    injector = [f"--inject={index}:{fault}@1" for index, fault in enumerate(caught)]
    done = burn(10, "--simulate", 8, "--checks", "default,fabric,pulse", *injector).finish()
    assert [(f["gpu_idx"], f["code"], f["check"]) for f in done.verdict["findings"]] == [
        (index, code, None if fault in ("ecc", "xid") else fault)
        for index, (fault, code) in enumerate(caught.items())
    ]
    assert done.results[7]["checks"]["fabric"]["ranks"] == 8


def test_checks_can_run_without_the_burn_and_a_bitflip_strikes_the_one_that_is_running(burn):
    done = burn(10, "--simulate", 2, "--checks", "Memory", "--inject", "1:bitflip@5").finish()
    assert (done.statuses, done.codes()) == (["healthy", "unhealthy"], {"MemoryMismatch"})
    assert done.results[0]["checks"]["memory"]["seconds"] > 8
    assert {"burn", "driver"} <= set(done.verdict["gpus"][0]["not_run"])


def test_host_copies_are_made_one_gpu_at_a_time(burn):
    done = burn(10, "--simulate", 3, "--checks", "host-link").finish()
    assert done.status == "healthy"
    copying = [sum(bool(gpu["check"]) for gpu in line["gpus"]) for line in done.of_type("progress")]
    # Two show in a second in which one hands over to the next.
    assert sum(copying) <= len(copying) + 2
    assert all(result["checks"]["host-link"]["seconds"] > 2 for result in done.results)


def test_a_long_run_repeats_the_round_after_a_preview_in_its_first_minute(burn):
    done = burn(122, "--simulate", 1).finish()
    assert (done.status, len(done.of_type("check", check="memory"))) == ("healthy", 3)
    assert done.events[0]["run"]["rounds"] == 3
    early = done.events[: done.events.index(*done.of_type("progress", second=42))]
    assert {e["check"] for e in early if e["type"] == "check"} == {
        "arithmetic",
        "memory",
        "host-link",
        "peer-link",
    }


def test_a_worker_that_is_killed_in_a_check_does_the_rest_of_it_and_keeps_its_drill(burn):
    injector = ["--inject", "0:kill@17", "--inject", "0:host-link"]
    done = burn(25, "--simulate", 1, "--checks", "memory,host-link", *injector).finish()
    assert done.codes() == {"WorkerKilled", "HostLinkMismatch"}
    assert done.finding("WorkerKilled")["check"] == "memory"
    assert done.results[0]["checks"]["memory"]["seconds"] < 6


def test_a_hang_in_the_burn_is_not_put_down_to_the_errand_that_was_sent_after_it(burn):
    done = burn(10, "--simulate", 2, "--checks", "burn,fabric", "--inject", "0:hang@5").finish()
    assert done.finding("Hang", 0)["check"] == "burn"


def test_a_gpu_that_hangs_with_the_host_link_does_not_keep_the_others_from_it(burn):
    done = burn(10, "--simulate", 2, "--checks", "host-link", "--inject", "0:hang@2").finish()
    assert done.statuses == ["unhealthy", "healthy"]
    assert done.finding("Hang")["check"] == "host-link"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_a_dead_or_hung_rank_neither_hangs_the_run_nor_fails_a_gpu(burn, number):
    running = burn(10, "--simulate", 3, "--checks", "fabric")
    running.until("progress", second=5)
    os.kill(running.worker_pid(1), number)
    done = running.finish()
    assert done.statuses == ["inconclusive"] * 3
    assert done.finding("FabricIncomplete")["gpu_idx"] is None


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("Invalid access of peer GPU memory over nvlink or a hardware error", "inconclusive"),
        ("uncorrectable NVLink error detected during the execution", "inconclusive"),
        ("uncorrectable ECC error encountered", "unhealthy"),
    ],
)
def test_a_rank_that_nccl_aborts_is_accused_only_for_its_own_error(burn, tmp_path, error, status):
    running = burn(10, "--simulate", 2, "--checks", "fabric", cwd=tmp_path)
    running.until("progress", second=5)
    Path(f"/proc/{running.worker_pid(1)}/fd/2").write_text(f"what(): CUDA error: {error}\n")
    os.kill(running.worker_pid(1), signal.SIGABRT)
    assert running.finish().statuses == ["inconclusive", status]


def test_the_fabric_check_does_not_apply_to_a_lone_gpu(burn):
    done = burn(10, "--simulate", 1, "--checks", "default,fabric").finish()
    assert done.status == "healthy"
    assert "fabric" in done.verdict["gpus"][0]["unsupported"]
    assert burn(10, "--simulate", 1, "--checks", "fabric").finish().status == "inconclusive"


def test_a_lone_slow_gpu_does_not_pass(burn):
    done = burn(10, "--simulate", 1, "--inject", "0:slow").finish()
    assert "the floor for its model" in done.finding("LowFlops")["message"]


def test_a_rank_that_joins_after_the_all_reduce_was_given_up_is_not_a_hung_gpu(burn):
    running = burn(10, "--simulate", 2, "--checks", "burn,fabric")
    running.until("progress", second=5)
    os.kill(running.worker_pid(0), signal.SIGSTOP)
    running.until("progress", second=8)
    os.kill(running.worker_pid(1), signal.SIGKILL)
    running.until("incident", code="FabricIncomplete")
    os.kill(running.worker_pid(0), signal.SIGCONT)
    assert running.finish().statuses == ["inconclusive"] * 2
