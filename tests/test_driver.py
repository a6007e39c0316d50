"""What the driver knows, through the stub of NVML. Each faulty GPU has a healthy twin."""

import pytest

from gpu_fryer.host.pci import within_slot
from gpu_fryer.records.base import PcieLink
from running import status


def judged(burn, driver, cases, *flags):
    """Each case is how a GPU starts, what changes under load, and the findings that it must get."""
    for before, _, _ in cases:
        driver.add(**before)
    running = burn(10, *driver.flags, *flags)
    running.until("progress", second=2)
    for card, (_, change, _) in enumerate(cases):
        driver.set(card, **change)
    done = running.finish()
    assert [done.codes(card) for card in range(len(cases))] == [codes for _, _, codes in cases]
    assert done.codes(None) == set()
    return done


def test_ecc_errors_count_against_a_gpu_only_when_they_grow(burn, driver):
    old = {"uncorrected": 2, "uncorrected_ever": 5, "corrected": 90000, "remapped": 3}
    cases = [
        (old, {}, {"OldErrors"}),
        (old, {"uncorrected": 3}, {"OldErrors", "UncorrectableEcc"}),
        ({}, {"corrected": 3}, {"FewErrors"}),
        ({}, {"corrected": 5000}, {"EccStorm"}),
        ({}, {"uncorrected": 2**64 - 1}, set()),
    ]
    done = judged(burn, driver, cases)
    assert done.statuses == ["healthy", "unhealthy", "healthy", "unhealthy", "healthy"]


def test_repairs_that_failed_or_wait_are_unhealthy_with_the_action(burn, driver):
    cases = [
        ({"remap_failed": 1}, {}, {"RemapFailed"}),
        ({}, {"remap_pending": 1}, {"RepairPending"}),
        ({"retirement_pending": 1}, {}, {"RepairPending"}),
        ({"retirement_pending": 0, "field_29": 2}, {}, {"OldErrors"}),
        ({"field_230": 1}, {}, {"ResetRequired"}),
        ({}, {}, set()),
    ]
    done = judged(burn, driver, cases)
    assert done.finding("RemapFailed")["action"] == "Replace the GPU."
    assert "reset the GPU" in done.finding("ResetRequired")["message"]


def test_what_only_newer_drivers_tell(burn, driver):
    cases = [
        ({"tpc_repair": 1}, {}, {"RepairPending"}),
        ({}, {"unrepairable": 1}, {"RemapFailed"}),
        ({"sram": 1}, {}, {"SramThreshold"}),
        ({"field_208": 5}, {"field_208": 50}, {"NvlinkErrors"}),
        ({"field_219": 5}, {"field_219": 6}, {"FewErrors"}),
        ({"field_219": 5}, {"field_219": 50}, {"NvlinkErrors"}),
        ({"field_221": 5}, {"field_221": 6}, {"NvlinkErrors"}),
        ({"tpc_repair": 0, "unrepairable": "!999", "sram": "!4", "field_208": 5}, {}, set()),
    ]
    assert judged(burn, driver, cases).statuses[2] == "unhealthy"


def test_throttle_counters_are_read_by_the_ids_of_the_drivers_release(burn, driver):
    driver.system(version="575.57.08")
    cases = [
        ({"field_253": 0}, {"field_253": 3 * 10**9}, {"Throttling"}),
        ({}, {"field_271": 3 * 10**9}, set()),
    ]
    judged(burn, driver, cases)


def test_a_fault_that_the_driver_shows_only_at_the_end_is_seen(burn, driver):
    running = burn(14, *driver.add().flags, "--checks", "burn")
    running.until("progress", second=11)
    driver.set(0, uncorrected=1)
    assert running.finish().codes() == {"UncorrectableEcc"}


def test_health_queries_that_fail_are_not_taken_for_unsupported_or_for_links_down(burn, driver):
    cases = [
        ({"remapped": "!10"}, {}, {"SensorsSilent"}),
        ({}, {"uncorrected": "!999"}, {"GpuLost"}),
        ({}, {"field_163": "!10", "nvlinks_up": 17}, {"SensorsSilent"}),
        ({"remapped": None, "uncorrected": None, "nvlinks": None}, {}, set()),
    ]
    assert "row remaps" in judged(burn, driver, cases).verdict["gpus"][0]["not_run"]


def test_an_unknown_error_from_one_newer_query_accuses_no_gpu(burn, driver):
    cases = [({key: "!999"}, {}, set()) for key in ("fabric_state", "field_219", "field_221")]
    assert "NVLink fabric" not in judged(burn, driver, cases).verdict["gpus"][0]["checked"]


def test_a_newer_query_that_times_out_does_not_pass(burn, driver):
    cases = [({key: "!10"}, {}, {"SensorsSilent"}) for key in ("fabric_state", "field_221")]
    judged(burn, driver, [*cases, ({}, {}, set())])


def test_xids_are_judged_by_their_class_and_by_who_could_have_caused_them(burn, driver):
    cases = [
        ({}, {"xid": 79}, {"FatalXid"}),
        ({}, {"xid": 13}, {"FatalXid"}),
        ({}, {"processes": 1, "xid": 13}, {"MinorXid", "GpuShared"}),
        ({}, {"xid": 45}, {"MinorXid"}),
        ({"events": None}, {}, set()),
    ]
    done = judged(burn, driver, cases)
    assert "Xid events" in done.verdict["gpus"][4]["unsupported"]


def test_nvlinks_that_are_down_or_err_are_unhealthy(burn, driver):
    bridged = {"name": "NVIDIA A100 80GB PCIe", "nvlinks": 12}
    cases = [
        ({}, {}, set()),
        ({"nvlinks_up": 0}, {}, {"NvlinkDown"}),
        ({}, {"nvlinks_up": 17}, {"NvlinkDown"}),
        ({"field_163": 500}, {"field_163": 501}, {"FewErrors"}),
        ({}, {"field_162": 1}, {"NvlinkErrors"}),
        ({}, {"field_163": 50}, {"FewErrors"}),
        ({}, {"field_161": 50}, {"NvlinkErrors"}),
        (bridged | {"nvlinks_up": 12}, {}, set()),
        (bridged | {"nvlinks_up": 0}, {}, {"WeakLink"}),
    ]
    judged(burn, driver, cases)


@pytest.mark.parametrize(("virtualization", "codes"), [(0, {"NvlinkDown"}), (1, set())])
def test_a_lone_gpu_needs_its_nvlinks_except_in_a_virtual_machine(
    burn, driver, virtualization, codes
):
    judged(burn, driver, [({"nvlinks_up": 0, "virtualization": virtualization}, {}, codes)])


def test_the_pcie_link_is_judged_under_load_against_what_gpu_and_slot_allow(burn, driver, host):
    port = "sys/devices/pci0000:00/0000:00:01.0"
    host.write(f"{port}/max_link_width", "8\n")
    host.write(f"{port}/0000:13:00.0/max_link_width", "16\n")
    (devices := host.root / "sys/bus/pci/devices").mkdir(parents=True)
    (devices / "0000:13:00.0").symlink_to(host.root / port / "0000:13:00.0")
    cases = [
        ({"generation": 1}, {"generation": 5}, set()),
        ({"width": 8}, {}, {"PcieDegraded"}),
        ({}, {"generation": 4}, {"PcieDegraded"}),
        ({"width": 8}, {}, set()),
        ({"name": "NVIDIA GH200 480GB", "width": 1}, {}, set()),
        ({"name": "NVIDIA A10G", "width": 8, "virtualization": 1}, {}, {"WeakLink"}),
        ({"replays": 7}, {"replays": 9000}, {"PcieReplayStorm"}),
    ]
    done = judged(burn, driver, cases, *host.flags, "--checks", "burn,driver")
    assert "PCIe 5 x8, and PCIe 5 x16" in done.finding("PcieDegraded", 1)["message"]


def test_a_slot_of_an_older_generation_lowers_what_is_possible(host):
    host.write("sys/bus/pci/devices/max_link_speed", "16.0 GT/s PCIe\n")
    assert within_slot(PcieLink(5, 16), "00000000:1A:00.0", host.root)[0] == PcieLink(4, 16)


def test_temperatures_are_held_against_the_cards_own_limits(burn, driver):
    cases = [
        ({}, {"celsius": 86, "field_82": 94}, set()),
        ({}, {"celsius": 87}, {"RunningHot"}),
        ({}, {"celsius": 90}, {"TooHot"}),
        ({}, {"field_82": 105}, {"TooHot"}),
        ({"slowdown_c": 100, "max_c": 0}, {"celsius": 90}, set()),
    ]
    judged(burn, driver, cases)


def test_a_thermal_counter_with_no_flag_is_believed_only_on_a_hot_or_slow_card(burn, driver):
    grown = {"field_269": 4 * 10**9}
    cases = [
        ({}, grown, {"CountedThrottling"}),
        ({"celsius": 84}, grown, {"Throttling"}),
        ({"field_82": 92}, grown, {"Throttling"}),
        ({"mhz": 400}, grown, {"Throttling"}),
        ({}, grown | {"mask": 0x24}, {"Throttling"}),
    ]
    judged(burn, driver, cases, "--checks", "burn")


@pytest.mark.parametrize("slot_known", [False, True])
def test_a_link_that_is_equally_narrow_on_all_cards(burn, driver, host, slot_known):
    if slot_known:  # each card's parent folder
        host.write("sys/bus/pci/devices/max_link_width", "16\n")
    cases = [
        *[({"width": 8}, {}, {"PcieDegraded" if slot_known else "WeakLink"})] * 2,
        *[({"name": "NVIDIA L4", "width": 8}, {}, {"WeakLink"})] * 2,
        ({"name": "other", "generation": 1}, {}, {"PcieDegraded"}),
    ]
    judged(burn, driver, cases, *host.flags, "--checks", "burn,driver")


@pytest.mark.parametrize(
    ("error", "code"), [(999, "GpuLost"), (15, "GpuLost"), (16, "ResetRequired")]
)
@pytest.mark.parametrize("call", ["all", "celsius", "uncorrected", "nvlinks"])
@pytest.mark.slow
def test_a_gpu_whose_handle_or_calls_keep_failing_is_unhealthy(driver, call, error, code):
    driver.add().add(**{call: f"!{error}"})
    assert status("--nvml-lib-path", driver.library) == (1, {(1, code)})


def test_a_moment_of_unknown_errors_fails_nothing(burn, driver):
    running = burn(12, *driver.add().flags)
    running.until("progress", second=2)
    driver.set(0, all="!999")
    running.until("progress", second=4)
    driver.set(0, all=None)
    assert running.finish().codes() == set()


_UP = {"fabric_state": 3, "fabric_status": 0, "fabric_mask": 0x1AA, "fabric_summary": 1}


@pytest.mark.parametrize(
    ("answers", "code"),
    [
        ({}, None),
        ({"fabric_state": 0, "fabric_status": 3}, None),
        ({"fabric_state": 1}, "FabricDown"),
        ({"fabric_state": 2, "nvlinks_up": 0}, "FabricDown"),
        ({"fabric_status": 23}, "FabricDown"),
        ({"fabric_mask": 0xA9}, "FabricDegraded"),
        ({"fabric_mask": 0x9A}, "FabricDegraded"),
        ({"fabric_mask": 0x4AA}, "FabricDegraded"),
        ({"fabric_summary": 3}, "FabricDegraded"),
    ],
)
@pytest.mark.slow
def test_the_fabric_is_judged_once_it_has_had_time_to_start(driver, host, answers, code):
    flags = ["--nvml-lib-path", driver.add(**_UP | answers).library, *host.flags]
    host.write("proc/uptime", "90000.00 0.00\n")
    assert status(*flags) == ((1, {(0, code)}) if code else (0, set()))
    host.write("proc/uptime", "45.10 0.00\n")
    assert status(*flags) == ((3, {(0, "FabricNotReady")}) if code else (0, set()))


def test_an_older_driver_gives_its_fabric_state_too(driver, libraries):
    driver.add(fabric_state=2)
    flags = ["--nvml-lib-path", libraries / "old-nvml.so", "--simulate", 1]
    assert status(*flags) == (1, {(0, "FabricDown")})


_A100 = {"name": "NVIDIA A100-SXM4-80GB", "nvlinks": 12}


@pytest.mark.parametrize(
    ("answers", "links_up", "code"),
    [
        (_UP, [18] * 8, None),
        (_UP, [14] * 2, "NvlinkDown"),
        (_UP, [0] * 2, "NvlinkDown"),
        (_UP, [0], None),
        (_A100, [10] * 8, "NvlinkDown"),
        (_A100, [10], "NvlinkDown"),
        (_A100, [0] * 8, "NvlinkDown"),
        (_A100, [4] * 2, "WeakLink"),
        (_A100, [0] * 2, "WeakLink"),
        ({"name": "Tesla V100-SXM2-16GB", "nvlinks": 6}, [4, 5], "WeakLink"),
        ({"name": "Tesla V100-SXM2-16GB", "nvlinks": 6}, [6] * 7 + [5], "NvlinkDown"),
        ({"name": "Tesla V100-SXM2-16GB", "nvlinks": 6}, [6, 6, 6, 0], "NvlinkDown"),
        ({"name": "NVIDIA H800", "nvlinks": 8}, [6] * 2, "WeakLink"),
        *(
            ({"name": name, "virtualization": 0}, [16] * 4, "NvlinkDown")
            for name in ("NVIDIA GB200", "NVIDIA GB300", "NVIDIA B300 SXM6 AC")
        ),
    ],
)
@pytest.mark.slow
def test_nvlinks_that_all_gpus_lack(driver, host, answers, links_up, code):
    for up in links_up:
        driver.add(**{"virtualization": 1, "nvlinks_up": up} | answers)
    exit_code, found = status("--nvml-lib-path", driver.library, *host.flags)
    assert {code for _, code in found} == {code} - {None}
    assert exit_code == (code == "NvlinkDown")


@pytest.mark.parametrize("flags", [["--skip-busy"], ["--gpus", 0], ["--host-memory", "1M"]])
def test_a_burn_that_puts_no_load_on_the_node_sees_what_status_does(burn, driver, flags):
    hot = {"celsius": 95, "mask": 0x48}
    done = burn(10, *driver.add(processes=1, **hot).add(**hot).flags, *flags).finish()
    assert done.codes() >= {"Throttling", "TooHot"} and set(done.statuses) == {"unhealthy"}
