"""The rules, on real traces and on streams made by hand."""

import csv
import itertools
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import (
    Bandwidth,
    CheckResult,
    Digest,
    Ended,
    Incident,
    LoadFacts,
    Progress,
    Setup,
    Shape,
    Worker,
    WrongResult,
    Xid,
)
from gpu_fryer.units import GIB
from gpu_fryer.verdict.judge import conclude
from streams import SHAPE, findings, fold, judge, opening, sample, stream

H100 = ["H100"]
LISTED = "NVIDIA H100 80GB HBM3"


def trace(name):
    with (Path(__file__).with_name("data") / name).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("duration_s", [10, 20, 59])
def test_a_real_h100s_minute_raises_no_finding(duration_s):
    rows = trace("h100-bf16-60s.csv")
    assert {row["clock_event_mask"] for row in rows} == {"0x4"}

    def read(second, gpu):
        row = rows[second - 1]
        return sample(
            gpu,
            float(row["tflops"]),
            power_w=float(row["power_w"]),
            sm_clock_mhz=float(row["sm_mhz"]),
            temp_celsius=int(row["gpu_c"]),
            memory_temp_celsius=int(row["memory_c"]),
        )

    assert findings(stream(duration_s, [LISTED], read)) == set()


def test_eight_real_h100s_raise_no_finding_wherever_their_run_is_cut():
    rows = {(int(r["second"]), int(r["gpu"])): r for r in trace("8xh100-killed-run.csv")}

    def read(second, gpu):
        row = rows[second, gpu]
        return sample(gpu, float(row["tflops"]), temp_celsius=int(row["gpu_c"]))

    assert findings(stream(38, [LISTED] * 8, read)) == set()
    events = opening(60, [LISTED] * 8)
    for second in range(1, 39):
        events.append(Progress(second, [read(second, gpu) for gpu in range(8)]))
        assert findings(events) == {(None, "CutOff")}, second


@st.composite
def streams(draw):
    names = draw(st.lists(st.sampled_from(["H100", "A100"]), max_size=3))
    samples = st.sampled_from(
        [{}] * 12
        + [{"tflops": 0}, {"tflops": 300}, {"tflops": 300, "fed": 0.4}, {"checked": 0}]
        + [{"sensors_answered": False}, {"throttled_s": {"HW_SLOWDOWN": 1.0}}, {"shared": True}]
    )
    gpus = st.sampled_from([None, *range(len(names))])
    incidents = st.lists(st.builds(Incident, gpus, st.sampled_from(Code), st.just("")), max_size=1)
    duration_s = draw(st.integers(10, 14))
    return stream(duration_s, names, lambda _, gpu: sample(gpu, **draw(samples)), draw(incidents))


@given(streams())
def test_no_prefix_of_a_stream_is_healthy(events):
    for length in range(len(events)):
        verdict = judge(events[:length])
        assert "healthy" not in {verdict.status, *(gpu.status for gpu in verdict.gpus)}


@given(streams())
def test_the_closing_lines_agree_with_each_other(events):
    _, problems, verdict = conclude(fold(events))
    statuses = {gpu.status for gpu in verdict.gpus}
    assert (verdict.status == "healthy") == (not problems.problems)
    assert verdict.status != "healthy" or statuses == {"healthy"}
    assert "unhealthy" not in statuses or verdict.status == "unhealthy"


@pytest.mark.parametrize(
    "lacking",
    [{"checked": 0}, {"sensors_answered": False}, {"tflops": 0}, {"tflops": 7, "fed": 0.01}],
)
def test_healthy_needs_evidence(lacking):
    events = stream(20, H100, lambda second, gpu: sample(gpu, **(lacking if second % 2 else {})))
    assert judge(events).status == "inconclusive"


def test_gpus_that_did_no_work_are_unhealthy():
    events = stream(10, H100 * 2, lambda _, gpu: sample(gpu, 0))
    assert findings(events) == {(0, "ZeroFlops"), (1, "ZeroFlops")}


def test_a_worker_that_gets_ready_after_the_burn_is_inconclusive():
    events = stream(10, H100, lambda _, gpu: sample(gpu, 0), burn_s=7)
    events.insert(8, events.pop(1))
    assert findings(events) == {(0, "ShortEvidence")}


@pytest.mark.parametrize(("uptime_s", "code"), [(60, "FabricNotReady"), (9000, "FabricDown")])
def test_cuda_that_waits_for_the_fabric_long_after_boot_is_unhealthy(uptime_s, code):
    header = opening(10, H100, uptime_s=uptime_s)[0]
    assert findings([header, Incident(0, Code.FABRIC_NOT_READY, "error 802"), Ended()]) == {
        (0, code)
    }


def test_a_slow_gpu_is_compared_within_its_model_only():
    speeds = [19.2] * 7 + [6.7, 4.0]
    events = stream(20, ["A100"] * 8 + ["T4"], lambda _, gpu: sample(gpu, speeds[gpu]))
    assert findings(events) == {(7, "LowFlops")}


@pytest.mark.parametrize(("tolerance", "found"), [(10, set()), (5, {(1, "LowFlops")})])
def test_the_tolerance_is_a_share_of_the_best(tolerance, found):
    events = stream(20, H100 * 2, lambda _, g: sample(g, [700, 640][g]), tflops_tolerance=tolerance)
    assert findings(events) == found


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ({"fed": 400 / 682}, "SlowUnderContention"),
        ({"shared": True}, "SlowUnderContention"),
        ({"fed": 0.9}, "LowFlops"),
    ],
)
def test_contention_excuses_only_the_slowness_that_it_explains(how, code):
    events = stream(20, H100 * 2, lambda _, gpu: sample(gpu, 400, **how) if gpu else sample(gpu))
    assert findings(events) - {(1, "GpuShared")} == {(1, code)}


def test_a_gpu_with_less_memory_and_a_smaller_shape_is_not_accused():
    small = Worker(1, 1, "ready", Setup(GIB, 132, [LoadFacts("bf16", Shape(128, 128, 128), True)]))
    events = stream(20, H100 * 2, lambda _, gpu: sample(gpu, [682, 500][gpu]), [small])
    assert findings(events) == {(1, "SlowUnderContention")}


@pytest.mark.parametrize(
    ("throttled_s", "code"),
    [
        ({"HW_SLOWDOWN": 0.09, "HW_THERMAL_SLOWDOWN": 0.09}, "BriefThrottling"),
        ({"SW_THERMAL_SLOWDOWN": 0.11}, "Throttling"),
    ],
)
def test_throttling_adds_up_over_time_but_not_over_reasons(throttled_s, code):
    events = stream(20, H100, lambda _, gpu: sample(gpu, throttled_s=throttled_s))
    assert findings(events) == {(0, code)}


def test_a_low_clock_at_the_power_limit_is_normal():
    assert findings(stream(20, H100, lambda _, gpu: sample(gpu, sm_clock_mhz=600))) == set()


@pytest.mark.parametrize("later_seeds", [0, 1000])
@pytest.mark.parametrize(
    ("names", "digests", "found"),
    [
        (H100 * 3, "aab", {(2, "OddResult")}),
        (H100 * 2, "ab", {(0, "ResultsDisagree"), (1, "ResultsDisagree")}),
        (["H100", "H100", "A100"], "aab", set()),
    ],
)
def test_gpus_of_one_model_vote_on_the_first_product(names, digests, found, later_seeds):
    votes = [
        Digest(gpu, "bf16", SHAPE, seed, "same" if seed else digest, "burn", False)
        for seed in range(1 + later_seeds)
        for gpu, digest in enumerate(digests)
    ]
    assert findings(stream(10, names, extra=votes)) == found


def test_the_fold_takes_no_more_memory_for_a_longer_run():
    def peak_bytes(seconds):
        def second(s):
            yield Progress(s, [sample(0)])
            yield Digest(0, "bf16", SHAPE, s, "d", "burn", False)
            yield Incident(0, Code.WORKER_KILLED, str(s))

        later = itertools.chain.from_iterable(map(second, range(1, seconds)))
        tracemalloc.start()
        fold(itertools.chain(opening(86400, H100), later))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(10_000) < 1.2 * peak_bytes(1000)


def test_every_finding_is_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs/findings.md").read_text()
    assert [code.value for code in Code if f"[{code.value}](#" not in manual] == []
    assert [code.value for code in Code if code.action not in manual] == []


@given(st.integers(10, 30), st.integers(0, 30))
def test_a_run_that_ends_early_passes_only_on_most_of_its_duration(duration_s, seconds):
    events = stream(duration_s, H100)[: 2 + seconds]
    assert (judge([*events, Ended()]).status == "healthy") == (seconds >= 0.6 * duration_s)


def test_a_dip_in_the_power_limit_does_not_excuse_the_whole_run():
    def read(second, gpu):
        return sample(gpu, [682, 560][gpu], power_limit_w=200 if (second, gpu) == (9, 1) else 700)

    assert findings(stream(20, H100 * 2, read)) == {(1, "LowFlops"), (1, "PowerLimitLowered")}


def test_a_clock_that_collapses_late_is_not_averaged_away():
    low = {"sm_clock_mhz": 330, "power_w": 140}
    events = stream(40, H100, lambda second, gpu: sample(gpu, **(low if second > 28 else {})))
    assert findings(events) == {(0, "LowClock")}


@pytest.mark.parametrize(("limit_w", "found"), [(70, set()), (700, {(0, "SpeedFell")})])
def test_only_a_small_card_may_slow_down_much_as_it_warms_up(limit_w, found):
    events = stream(60, ["T4"], lambda second, gpu: sample(gpu, 42 if second < 25 else 24))
    events[0].detected_gpus[0].default_power_limit_w = limit_w
    assert findings(events) == found


@pytest.mark.parametrize("count", [1, 8])
def test_gpus_that_are_all_equally_slow_do_not_pass(count):
    events = stream(20, [LISTED] * count, lambda _, gpu: sample(gpu, 500))
    assert findings(events) == {(gpu, "LowFlops") for gpu in range(count)}


@pytest.mark.parametrize(
    ("identity", "listed"),
    [
        ({"name": "renamed", "pci_device_id": "2330"}, True),
        ({"name": "NVIDIA L40"}, False),
        ({"mig_parent": "u"}, False),
        ({"virtualization": "vgpu"}, False),
    ],
)
def test_a_reference_goes_by_whole_name_or_id_and_never_to_part_of_a_card(identity, listed):
    events = stream(20, [LISTED], lambda _, gpu: sample(gpu, 90))
    events[0].detected_gpus[0] = replace(events[0].detected_gpus[0], **identity)
    (gpu,) = judge(events).gpus
    assert gpu.status == ("unhealthy" if listed else "healthy")
    assert "bf16 against a reference" in (gpu.checked if listed else gpu.unsupported)


def test_the_reference_is_scaled_to_a_lowered_power_limit():
    events = stream(20, [LISTED], lambda _, gpu: sample(gpu, 420, power_limit_w=400, power_w=399))
    assert findings(events) == {(0, "PowerLimitLowered")}


def measured(check, names, speeds_gbps, **identity):
    """A stream in which each GPU's check reached these speeds."""
    keys = {"memory": ["traffic"], "host-link": ["to_host"], "fabric": ["bus"]}[check]
    results = [
        CheckResult(gpu, check, checked=1, bandwidths=dict.fromkeys(keys, Bandwidth(1, 1e9 * gbps)))
        for gpu, gbps in enumerate(speeds_gbps)
    ]
    link = {"pcie_generation": 5, "pcie_width": 16}
    events = stream(10, names, lambda _, g: sample(g, **link), results, checks=["burn", check])
    gpus = events[0].detected_gpus
    gpus[:] = [replace(gpu, max_pcie=PcieLink(5, 16), **identity) for gpu in gpus]
    return events


@pytest.mark.parametrize(
    ("check", "names", "speeds_gbps", "found"),
    [
        ("memory", [LISTED], [3026], set()),
        ("memory", [LISTED], [1500], {(0, "LowMemoryBandwidth")}),
        ("memory", H100 * 3, [3000, 2700, 2200], {(2, "LowMemoryBandwidth")}),
        ("host-link", H100 * 2, [55, 48], set()),
        ("host-link", H100 * 2, [55, 27], {(1, "WeakLink")}),
        ("host-link", H100 * 2, [55, 20], {(1, "SlowHostLink"), (1, "WeakLink")}),
        ("host-link", H100, [26], {(0, "WeakLink")}),
        ("host-link", H100, [12], {(0, "SlowHostLink")}),
        ("fabric", [LISTED] * 8, [400] * 8, set()),
        ("fabric", [LISTED] * 8, [200] * 8, {(None, "WeakLink")}),
        ("fabric", [LISTED] * 8, [20] * 8, {(None, "SlowFabric")}),
        ("fabric", [LISTED] * 2, [200] * 2, set()),
    ],
)
def test_bandwidths_are_judged_by_reference_link_and_peers(check, names, speeds_gbps, found):
    assert findings(measured(check, names, speeds_gbps)) == found


def test_a_check_that_was_asked_for_and_never_completed_is_no_pass():
    verdict = judge(stream(10, H100, checks=["burn", "memory"]))
    assert [f.message for f in verdict.findings] == ["the memory check was never completed"]
    assert "memory" in verdict.gpus[0].not_run


def test_an_all_reduce_that_is_wrong_everywhere_fails_the_node_and_accuses_no_gpu():
    wrong = [CheckResult(gpu, "fabric", checked=4, wrong=1) for gpu in range(2)]
    verdict = judge(stream(10, H100 * 2, extra=wrong, checks=["burn", "fabric"]))
    assert (verdict.status, {gpu.status for gpu in verdict.gpus}) == ("unhealthy", {"inconclusive"})


def test_one_round_of_a_check_does_not_pass_a_soak():
    events = stream(
        10, H100, extra=[CheckResult(0, "memory", checked=1)], checks=["memory"], rounds=9
    )
    assert "1 of 9 rounds" in judge(events).findings[0].message


@pytest.mark.parametrize(
    ("killed_at", "code"), [(2, "FatalXid"), (9, "MinorXid"), (11, "MinorXid"), (18, "FatalXid")]
)
def test_only_what_happened_around_an_applications_xid_excuses_it(killed_at, code):
    events = stream(20, H100)
    for second, event in sorted(
        [(10, Xid(0, 13)), (killed_at, Worker(0, 1, "killed"))], reverse=True
    ):
        events.insert(2 + second, event)
    assert findings(events) == {(0, code)}


def test_a_wrong_product_that_was_never_counted_counts_as_one():
    wrong = WrongResult(0, "bf16", 1, "host", 0, 0, "0x0", "0x1", "burn", False)
    assert judge([*opening(10, H100), wrong]).findings[0].message.startswith("1 wrong matmul")


def test_a_slow_fabric_is_only_a_warning_where_there_is_no_nvlink_to_use():
    slow = [
        CheckResult(g, "fabric", checked=4, bandwidths={"bus": Bandwidth(2e10, 2e10)})
        for g in range(8)
    ]
    events = stream(10, [LISTED] * 8, extra=slow, checks=["burn", "fabric"])
    assert findings(events) == {(None, "SlowFabric")}
    for gpu in events[0].detected_gpus:
        gpu.virtualization = "passthrough"
    assert findings(events) == {(None, "WeakLink")}
    by_choice = stream(
        10, [LISTED] * 8, extra=slow, checks=["burn", "fabric"], peer_to_peer_off=True
    )
    assert findings(by_choice) == {(None, "WeakLink")}


@pytest.mark.parametrize(("shared_at", "code"), [(2, "SlowFabric"), (10, "SlowUnderContention")])
def test_only_sharing_during_the_all_reduce_excuses_it_and_then_it_is_no_pass(shared_at, code):
    slow = [
        CheckResult(g, "fabric", 1, 1, 4, bandwidths={"bus": Bandwidth(2e10, 2e10)})
        for g in range(8)
    ]
    events = stream(
        10,
        [LISTED] * 8,
        lambda s, g: sample(g, shared=(s, g) == (shared_at, 3)),
        slow,
        checks=["burn", "fabric"],
    )
    assert findings(events) == {(None, code)}


def test_the_b200_with_the_slowest_memory_passes():
    assert (0, "LowMemoryBandwidth") not in findings(measured("memory", ["NVIDIA B200"], [3411]))


@pytest.mark.parametrize("slow_from", range(1, 9))
def test_a_lone_gpu_that_slows_to_70_percent_fails_whenever_that_begins(slow_from):
    events = stream(10, [LISTED], lambda s, gpu: sample(gpu, 682 * (0.7 if s > slow_from else 1)))
    assert judge(events).status == "unhealthy"
