"""The length of a run changes no threshold."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.events import Bandwidth, CheckResult, DriverState, Progress
from streams import findings, judge, sample, stream

LISTED, UNLISTED = "NVIDIA H100 80GB HBM3", "H100"
HOUR = 3600


def with_events(events, at):
    """`at` gives the events that follow each second."""
    return [
        each
        for event in events
        for each in (event, *(at(event.second) if isinstance(event, Progress) else ()))
    ]


@pytest.mark.parametrize(
    ("hours", "names", "slow_s", "share", "codes"),
    [
        (24, [UNLISTED], (10 * HOUR, 14 * HOUR), 0.5, {"SpeedFell"}),
        (2, [UNLISTED], (0, 600), 0.5, {"SpeedFell"}),
        (2, [UNLISTED], (HOUR, HOUR + 600), 0.05, {"SpeedFell"}),
        (2, [UNLISTED] * 2, (HOUR, 2 * HOUR), 0.81, {"LowFlops"}),
        (1, [LISTED], (600, 660), 0.78, {"SpeedFell"}),
        (1, [UNLISTED] * 2, (600, 3000), 0.92, set()),
        (1, [LISTED] * 2, (600, 602), 0.1, set()),
    ],
)
def test_slowness_in_a_part_of_a_soak_is_not_averaged_away(hours, names, slow_s, share, codes):
    def read(second, gpu):
        return sample(gpu, 682 * (share if gpu == 0 and slow_s[0] < second <= slow_s[1] else 1))

    assert findings(stream(hours * HOUR, names, read)) == {(0, code) for code in codes}


def test_peers_are_compared_at_the_same_time():
    def read(second, gpu):
        warm_room = 0.85 if 600 < second <= 900 else 1
        return sample(gpu, 682 * warm_room * (0.85 if gpu == 2 and second > 3000 else 1))

    assert findings(stream(HOUR, [UNLISTED] * 3, read)) == {(2, "LowFlops")}


def test_the_minimum_speed_holds_for_every_part_of_a_soak():
    events = stream(
        HOUR, [UNLISTED], lambda s, g: sample(g, 600 if 900 < s <= 960 else 682), min_tflops=650
    )
    assert findings(events) == {(0, "LowFlops")}


def test_an_hour_at_a_lower_power_limit_neither_fails_a_gpu_nor_hides_its_slowness():
    def read(second, gpu):
        if second <= 1200 and second > 600:
            return sample(gpu, 400, power_limit_w=350, power_w=349)
        return sample(gpu, 480 if gpu and second > 3000 else 682)

    assert findings(stream(HOUR, [UNLISTED, "other"], read)) == {
        *((0, "PowerLimitLowered"), (1, "PowerLimitLowered"), (1, "SpeedFell"))
    }


@pytest.mark.parametrize(
    ("check", "name", "gbps", "code"),
    [
        ("memory", "traffic", 3000, "LowMemoryBandwidth"),
        ("host-link", "to_host", 55, "SlowHostLink"),
    ],
)
@pytest.mark.parametrize("shared", [False, True])
def test_bandwidth_that_falls_after_the_first_round(check, name, gbps, code, shared):
    def result(second):
        peak = 1e9 * gbps / (1 if second == 100 else 5)
        return [CheckResult(0, check, 1, 9, 1, bandwidths={name: Bandwidth(peak, peak)})]

    def read(second, gpu):
        return sample(gpu, shared=shared and second > 101 and second % 100 == 1)

    events = stream(350, [UNLISTED], read, checks=["burn", check])
    events = with_events(events, lambda second: [] if second % 100 else result(second))
    assert findings(events) == {(0, "GpuShared" if shared else code)}


@pytest.mark.parametrize(("every_s", "code"), [(3 * HOUR, "BriefThrottling"), (7, "Throttling")])
def test_thermal_blips_add_up_only_within_a_minute(every_s, code):
    def read(second, gpu):
        return sample(gpu, throttled_s={} if second % every_s else {"SW_THERMAL_SLOWDOWN": 0.25})

    assert findings(stream(8 * every_s + 5, [LISTED], read)) == {(0, code)}


@pytest.mark.parametrize(("burst", "code"), [(0, "FewErrors"), (100, "PcieReplayStorm")])
def test_errors_are_judged_by_their_worst_minute(burst, code):
    def state(second):
        return [DriverState(gpu_idx=0, pcie_replays=second // 60 + burst * (second > 9000))]

    events = stream(24 * HOUR, [LISTED], checks=["burn", "driver"])
    assert findings(with_events(events, lambda s: [] if s % 60 else state(s))) == {(0, code)}


_ODD_SECONDS = [
    {"tflops": 300},
    {"tflops": 590},
    {"throttled_s": {"HW_SLOWDOWN": 0.3}},
    {"sm_clock_mhz": 300, "power_w": 100},
    {"temp_celsius": 95},
    {"pcie_width": 8},
]


@settings(max_examples=40)
@given(st.sampled_from(_ODD_SECONDS), st.integers(1, 25), st.integers(1, 6))
def test_a_soak_gets_the_verdict_of_the_minute_that_it_repeats(odd, lasts_s, repeats):
    def verdict(duration_s):
        def read(second, gpu):
            is_odd = gpu == 0 and 30 < second % 180 <= 30 + lasts_s
            return sample(gpu, **{"pcie_generation": 5, "pcie_width": 16} | (odd if is_odd else {}))

        extra = [DriverState(gpu_idx=gpu) for gpu in range(2)]
        events = stream(duration_s, [LISTED] * 2, read, extra, checks=["burn", "driver"])
        for gpu in events[0].detected_gpus:
            gpu.max_pcie, gpu.slowdown_celsius = PcieLink(5, 16), 89
        return judge(events).status

    assert verdict(60) == verdict(180 * repeats)


def test_sensors_that_answer_rarely_for_a_while_are_no_pass():
    def read(second, gpu):
        return sample(gpu, sensors_answered=not 600 < second < 700 or second % 5 == 0)

    assert findings(stream(HOUR, [LISTED], read)) == {(0, "ShortEvidence")}


def _state(fabric, links):
    return [DriverState(gpu_idx=0, fabric=fabric, nvlinks_up=links)]


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, set()),
        ({1000: _state("degraded", 18), 1100: _state("up", 18)}, {"FabricDegraded"}),
        ({1000: _state("up", 12)}, {"NvlinkDown"}),
        ({1000: _state("up", 12), 1100: _state("down", 0)}, {"NvlinkDown", "FabricDown"}),
    ],
)
def test_a_soak_that_begins_during_boot_is_excused_only_for_the_boot(changes, codes):
    states = {1: _state("down", 0), 5: _state("up", 18)} | changes
    events = stream(1200, [LISTED], checks=["burn", "driver"], uptime_s=100)
    assert findings(with_events(events, lambda s: states.get(s, []))) == {(0, c) for c in codes}


def test_a_peer_that_joins_late_and_is_still_cool_accuses_nobody():
    def read(second, gpu):
        worked_s = second - 170 * gpu
        return sample(gpu, 682 * max(1 - worked_s / 1000, 0.8) if worked_s > 0 else 0)

    assert findings(stream(HOUR, [UNLISTED] * 2, read)) == {(1, "ShortEvidence")}
