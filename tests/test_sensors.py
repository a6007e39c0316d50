"""The production NVML code, through the real pynvml, against a stub of the library."""

import time

import pytest

from gpu_fryer.nvidia.throttling import ThrottleMeter
from gpu_fryer.processes.protocol import Reading, Usage
from gpu_fryer.records.events import Gpu
from gpu_fryer.supervision.occupancy import other_users
from gpu_fryer.units import GIB
from running import run


def test_throttle_bits_are_tested_and_the_power_cap_is_normal(burn, driver):
    for mask in (0x4, 0x24, 0x48, 0x80):
        driver.add(mask=mask)
    done = burn(10, *driver.flags).finish()
    assert done.statuses == ["healthy", "unhealthy", "unhealthy", "unhealthy"]
    assert [gpu["throttle_reason"] for gpu in done.of_type("progress")[5]["gpus"]] == [
        *(None, "SW_THERMAL_SLOWDOWN", "HW_THERMAL_SLOWDOWN", "HW_POWER_BRAKE_SLOWDOWN")
    ]
    assert "(cooling)" in done.finding("Throttling", 1)["message"]
    assert "(power delivery)" in done.finding("Throttling", 3)["message"]
    assert done.results[2]["burn_result"]["throttling_thermal_hw"] >= 6


def test_only_software_throttling_can_be_tolerated_and_only_at_full_speed(burn, driver):
    driver.add(mask=0x24).add(mask=0x24).add(mask=0x64)
    done = burn(10, *driver.flags, "--tolerate-software-throttling", "--inject=1:slow").finish()
    assert done.statuses == ["healthy", "unhealthy", "unhealthy"]


def test_the_drivers_counters_tell_a_blip_from_throttling_and_old_totals_are_history(burn, driver):
    driver.add(4, field_270=900 * 10**9, celsius=85)
    running = burn(10, *driver.flags)
    running.until("progress", second=3)
    driver.set(1, field_270=900 * 10**9 + 10**7)
    driver.set(2, field_271=3 * 10**9)
    driver.set(3, field_269=2**64 - 1)
    done = running.finish()
    assert [done.codes(i) for i in range(4)] == [set(), {"BriefThrottling"}, {"Throttling"}, set()]
    assert done.statuses[1] == "healthy"


@pytest.mark.parametrize(
    ("visible", "flags"),
    [("2,0", ["--gpus", 0]), ("GPU-a2", []), (None, ["--gpus", "GPU-A2000000-0000"])],
)
def test_sensors_follow_the_selected_gpu(burn, driver, monkeypatch, visible, flags):
    driver.add(celsius=50).add(celsius=60).add(celsius=70, mask=0x40)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    done = burn(10, *driver.flags, *flags).finish()
    assert [gpu["uuid"] for gpu in done.verdict["gpus"]] == [driver.uuid(2)]
    assert done.results[0]["burn_result"]["temp_min"] == 70
    finding = done.finding("Throttling")
    assert (finding["pci_address"], finding["serial"]) == ("00000000:12:00.0", "SN2")


def test_mixed_models_are_numbered_as_cuda_does_and_not_compared(
    burn, driver, libraries, monkeypatch
):
    driver.add(name="Tesla T4", major=7, minor=5).add(name="NVIDIA L40S", major=8, minor=9).add()
    driver.system(cuda_0=2, cuda_1=1, cuda_2=0)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries), prepend=":")
    done = burn(10, *driver.flags).finish()
    assert [gpu["uuid"] for gpu in done.verdict["gpus"]] == [driver.uuid(i) for i in (2, 1, 0)]
    assert done.status == "healthy"
    assert [list(r["flops_by_precision"]) for r in done.results] == [["bf16"], ["bf16"], ["fp16"]]


def test_a_precision_that_one_gpu_lacks_does_not_stop_the_others(burn, driver):
    driver.add(major=8, minor=0).add()
    done = burn(10, *driver.flags, "--use-fp8").finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert "needs compute capability 8.9" in done.finding("PrecisionUnsupported", 0)["message"]


@pytest.mark.parametrize(
    ("mhz", "power_mw", "codes"), [(799, 19500, {"LowClock"}), (2281, 92500, set())]
)
def test_a_lone_gb10_is_judged_by_clock_and_power(burn, driver, host, mhz, power_mw, codes):
    lacking = dict.fromkeys(["total_bytes", "limit_mw", "default_limit_mw", "field_82"])
    driver.add(name="NVIDIA GB10", max_mhz=3003, mhz=mhz, power_mw=power_mw, mask=0, **lacking)
    done = burn(10, *driver.flags, *host.flags).finish()
    assert done.codes() == codes
    assert done.results[0]["memory_bytes"] == 32 * GIB


def test_a_lowered_power_limit_is_a_warning_that_names_both_limits(burn, driver):
    driver.add(default_limit_mw=1400000, limit_mw=1400000, power_mw=1390000)
    driver.add(default_limit_mw=1400000, limit_mw=500000, power_mw=450000, mhz=700)
    done = burn(10, *driver.flags, "--inject", "1:slow").finish()
    assert done.status == "healthy"
    assert "500 W, and the default is 1400 W" in done.finding("PowerLimitLowered", 1)["message"]
    assert done.results[1]["power_share"] == 0.9


def test_an_nvml_that_falls_sick_under_load_costs_only_that_gpu(burn, driver):
    running = burn(10, *driver.add(5).flags)
    running.until("progress", second=6)
    for card, answer in enumerate(["!15", "!999", "block", "!10"]):
        driver.set(card, all=answer)
    running.until("progress", second=8)
    driver.set(3, all="segv")
    done = running.finish()
    assert done.statuses == ["unhealthy", "unhealthy", "inconclusive", "inconclusive", "healthy"]
    assert done.codes(0) == {"GpuLost"}
    assert "error 999" in done.finding("GpuLost", 1)["message"]
    assert "SIGSEGV" in done.finding("SensorsSilent", 3)["message"]
    assert done.of_type("progress")[-1]["gpus"][2]["temp_celsius"] is None


def test_sensors_that_come_back_pass_only_if_the_gap_was_short(burn, driver):
    running = burn(20, *driver.add(2).flags)
    running.until("progress", second=2)
    driver.set(0, all="block")
    running.until("progress", second=9)
    driver.set(0, all=None)
    for poller in running.children("sensors.poller"):
        poller.kill()
    done = running.finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert done.codes(1) == {"SensorsCrashed"}


def test_a_gpu_that_is_sick_from_the_start_does_not_hide_the_others(burn, driver):
    driver.add(all="segv").add(all="block").add(all="!15").add(celsius="block").add(all="!4").add()
    done = burn(10, *driver.flags).finish()
    assert done.statuses == ["inconclusive", "inconclusive", "unhealthy", "inconclusive", "healthy"]
    assert done.verdict["gpus"][4]["uuid"] == driver.uuid(5)


def test_unsupported_and_nonsense_readings_are_null_and_listed(burn, driver):
    keys = ["celsius", "field_82", "power_mw", "limit_mw", "mhz", "mask", "processes", "serial"]
    counters = dict.fromkeys(["field_269", "field_270", "field_271"])
    driver.add(**dict.fromkeys(keys), **counters)
    driver.add(celsius=2**32 - 1, field_82=0, power_mw=2**32 - 1, limit_mw=0, mhz=0, **counters)
    driver.set(1, mask=2**64 - 1, serial="\udcff\udcfe")
    done = burn(10, *driver.flags).finish()
    assert done.statuses == ["healthy", "healthy"]
    for sample in done.of_type("progress")[4]["gpus"]:
        fields = ["temp_celsius", "memory_temp_celsius", "power_w", "sm_clock_mhz", "throttled_s"]
        assert [sample[field] for field in fields] == [None] * 5
    for gpu in done.verdict["gpus"]:
        assert {"temperature", "memory temperature", "throttling", "power", "clock"} <= set(
            gpu["unsupported"]
        )


def test_an_older_driver_is_read_through_its_older_calls(burn, driver, libraries):
    driver.library = libraries / "old-nvml.so"
    done = burn(10, *driver.add().add(mask=0x20).flags).finish()
    assert done.statuses == ["healthy", "unhealthy"]
    assert done.results[0]["temp_avg"] == 64
    assert "memory temperature" in done.verdict["gpus"][0]["unsupported"]


def test_a_gpu_in_use_is_left_alone_unless_allowed(burn, driver):
    driver.add(processes=2, drawing=1).add(used_bytes=30 * GIB)
    # A desktop, and a GPU whose memory the kernel uses, are idle.
    driver.add(processes=1, drawing=1, used_bytes=GIB // 4).add(numa_node=1, used_bytes=9 * GIB)
    done = burn(10, *driver.flags).finish()
    assert done.statuses == ["inconclusive", "inconclusive", "healthy", "healthy"]
    assert done.codes() == {"GpuBusy"}
    assert {worker["gpu_idx"] for worker in done.of_type("worker")} == {2, 3}
    assert burn(10, *driver.flags, "--allow-busy").finish().status == "healthy"


def test_a_job_that_is_just_leaving_does_not_count(burn, driver):
    running = burn(10, *driver.add(processes=1).flags)
    running.until("detected_gpus")
    time.sleep(0.7)
    driver.set(0, processes=0)
    assert running.finish().status == "healthy"


def test_slowness_while_another_process_shares_the_gpu_is_inconclusive(burn, driver):
    running = burn(14, *driver.add(2).flags, "--inject", "0:slow@5")
    running.until("progress", second=3)
    driver.set(0, processes=1)
    done = running.finish()
    assert done.statuses == ["inconclusive", "healthy"]
    assert done.codes(0) == {"SlowUnderContention", "GpuShared"}


def test_mig_is_decided_for_each_gpu(burn, driver, monkeypatch):
    driver.add(celsius=71).add().add(mig=1, max_slices=7)
    slices = [driver.add_slice(0, 0), driver.add_slice(0, 3)]
    done = burn(10, *driver.flags).finish()
    assert [gpu["uuid"] for gpu in done.verdict["gpus"]][:3] == [*slices, driver.uuid(1)]
    assert done.statuses == ["healthy", "healthy", "healthy", "inconclusive"]
    assert done.codes() == {"NoMigInstance"}

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", slices[1])
    done = burn(10, *driver.flags).finish()
    assert [(gpu["uuid"], gpu["status"]) for gpu in done.verdict["gpus"]] == [
        (slices[1], "healthy")
    ]
    assert done.results[0]["temp_avg"] == 71


def test_fewer_gpus_than_expected_is_unhealthy_and_the_rest_are_still_judged(burn, driver):
    done = burn(10, *driver.add(3).flags, "--expect-gpus", 4, "--gpus", "0,1,2,3").finish()
    assert (done.status, done.statuses) == ("unhealthy", ["healthy"] * 3)
    assert done.events[-2]["problems"] == [{"gpu_idx": None, "reason": "MissingGpus"}]


def test_no_driver_gives_the_cause_and_the_way_to_simulate(tmp_path):
    done = run("--nvml-lib-path", tmp_path / "absent.so")
    assert done.returncode == 3
    assert "absent.so" in done.stdout
    assert "NVIDIA_VISIBLE_DEVICES" in done.stdout
    assert "gpu-fryer 10 --simulate 2" in done.stdout


@pytest.mark.parametrize(
    ("answers", "code"),
    [({"init": "!9"}, "NoDriver"), ({"init": "segv"}, "SensorsSilent"), ({}, "NoGpus")],
)
def test_zero_gpus_is_never_a_pass_and_never_a_simulation(burn, driver, answers, code):
    driver.system(**answers)
    done = burn("--nvml-lib-path", driver.library).finish()
    assert (done.status, done.codes(), done.verdict["simulated"]) == ("inconclusive", {code}, False)


def test_gpus_that_cuda_cannot_start_on_are_inconclusive_and_it_is_said_once(burn, driver):
    done = burn("--nvml-lib-path", driver.add(4).library).finish()
    assert done.statuses == ["inconclusive"] * 4
    (finding,) = done.verdict["findings"]
    assert finding["gpu_idx"] is None
    assert finding["code"] in {"NoDriver", "WrongTorchBuild", "CudaUnavailable"}
    assert not done.of_type("progress")


@pytest.mark.parametrize(
    ("processes", "used_gib", "alone"),
    [(1, 71.5, True), (0, 71.5, True), (None, None, True), (2, 72, False), (1, 77, False)],
)
def test_our_own_worker_is_not_company(processes, used_gib, alone):
    reading = Reading(usage={"u": Usage(processes, used_gib and int(used_gib * GIB))})
    assert (other_users(reading, Gpu(index=0, uuid="u"), 71 * GIB) is None) == alone


def test_an_event_that_mask_and_counter_see_at_different_moments_counts_once():
    meter, reason = ThrottleMeter(), "HW_THERMAL_SLOWDOWN"
    seen = [(0, 0)] + [(0x40, 0)] * 5 + [(0, 0), (0, 1_300_000_000)]
    added = [meter.advance(mask, {reason: ns}, 0.25) for mask, ns in seen]
    assert sum(each.get(reason, 0) for each in added) == pytest.approx(1.3)


def test_an_allocated_gpu_that_is_not_there_is_no_pass(burn, driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a0,GPU-dead,GPU-a1")
    done = burn(10, *driver.add(2).flags).finish()
    assert (done.status, done.codes()) == ("inconclusive", {"UnknownVisibleDevice"})
