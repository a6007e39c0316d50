"""The node check in the real program: what it stores, what clears that, and what it prints."""

import json
import os
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hardware import gpu_address
from running import run, status
from stubs import put


def clear(*arguments):
    done = run("clear", *arguments, "--reason", "ticket 7")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_gpu_that_left_the_bus_stands_until_it_is_back_or_cleared(node, hardware, tmp_path):
    hardware.gpus([2])
    assert status(*node) == (0, set())
    hardware.remove(gpu_address(2))
    hardware.boot()
    assert status(*node) == (1, {(None, "GpuLeftTheBus")})
    assert status(*node, "--hostname", "a-new-container") == (1, {(None, "GpuLeftTheBus")})
    hardware.gpus([2])
    assert status(*node) == (0, set())
    hardware.remove(gpu_address(2))
    assert clear("--node", *node) == "Cleared GpuLeftTheBus on the node\n"
    assert status(*node) == (0, set())
    history = run("history", "--simulated", "--state-dir", tmp_path / "named").stdout
    assert "GpuLeftTheBus by " in history and ": ticket 7" in history


@pytest.mark.slow
def test_machines_that_share_a_name_and_a_state_directory_are_kept_apart(node, hardware, driver):
    def become(cards, first_uuid):
        for card in range(2):
            driver.set(card, uuid=f"GPU-{driver.uuid(first_uuid + card)}")
        hardware.gpus([2]) if cards == 3 else hardware.remove(gpu_address(2))
        return status(*node)

    assert become(3, first_uuid=0) == become(2, first_uuid=4) == (0, set())
    assert become(3, first_uuid=4) == (0, set())
    assert become(2, first_uuid=0) == (1, {(None, "GpuLeftTheBus")})


@pytest.mark.slow
def test_a_fatal_xid_outlasts_the_log_and_not_a_reboot_or_a_clearing(node, hardware):
    hardware.xid(1, 79)
    assert status(*node) == (1, {(1, "EarlierXid")})
    put(hardware.root / "dev/kmsg", "")
    assert status(*node) == (1, {(1, "EarlierXid")})
    assert clear(0, *node).endswith("Faults still stand against GPU 1\n")
    assert clear(1, *node).startswith("Cleared EarlierXid on GPU 1")
    assert status(*node) == (0, set())
    hardware.xid(1, 79)
    assert status(*node) == (1, {(1, "EarlierXid")})
    hardware.boot()
    assert status(*node) == (0, set())


@pytest.mark.slow
def test_a_rail_that_is_unplugged_on_purpose_can_be_cleared(node, hardware):
    hardware.port("mlx5_1", "DOWN")
    assert clear("--node", *node) == "Cleared RailDown on the node\n"
    assert status(*node) == (0, set())
    for state, expected in (("ACTIVE", (0, set())), ("DOWN", (1, {(None, "RailDown")}))):
        hardware.port("mlx5_1", state)
        assert status(*node) == expected


def test_the_host_is_judged_when_the_driver_does_not_start(node, hardware, driver):
    driver.system(init="!9")
    assert status(*node) == (3, {(None, "NoDriver")})
    hardware.xid(0, 79)
    assert status(*node) == (1, {(None, "NoDriver"), (None, "EarlierXid")})


def test_a_card_that_vanishes_fails_the_burn_and_outlasts_new_gpus(node, hardware, driver, burn):
    put(hardware.root / "sys/class/dmi/id/product_uuid", "4c4c4544")
    running = burn(10, *node)
    running.until("progress", second=2)
    (hardware.root / "sys/class/infiniband/mlx5_3").unlink()
    assert running.finish().codes() == {"RailDropped"}
    for card in range(2):
        driver.set(card, uuid=f"GPU-{driver.uuid(4 + card)}")
    assert status(*node)[1] >= {(None, "FailedEarlier"), (None, "RailDown")}


def test_a_crashed_job_calls_nobody(node, hardware):
    for number in (13, 31, 43, 45):
        hardware.xid(0, number)
    assert status(*node) == (0, {(0, "ApplicationXid")})
    assert run("status", "--format=nagios", *node).returncode == 0


def test_a_pass_clears_an_xid_and_a_dropped_link_stands(node, hardware, burn):
    hardware.xid(1, 119)
    running = burn(10, *node)
    running.until("progress", second=2)
    hardware.count("mlx5_2", "link_downed", 8)
    assert running.finish().codes() == {"MinorXid", "RailDropped"}
    assert running.statuses == ["healthy", "healthy"]
    assert status(*node) == (1, {(None, "FailedEarlier")})
    words = running.finding("RailDropped")["command"].split()[1:]
    assert burn(*words).finish().status == "healthy"
    assert status(*node) == (0, set())


@pytest.mark.slow
def test_a_read_that_blocks_costs_only_its_part(node, hardware):
    (state := hardware.port_file("mlx5_1", "state")).unlink()
    os.mkfifo(state)
    done = run("status", *node)
    assert done.returncode == 3 and "RDMA ports blocks, at " in done.stdout
    assert "mlx5_1/ports/1/state" in done.stdout
    hardware.xid(0, 79)
    assert status(*node) == (1, {(0, "EarlierXid"), (None, "HostUnreadable")})


def test_what_cannot_be_read_is_listed_with_the_way_to_grant_it(node, hardware):
    put(hardware.root / "dev/kmsg", None)
    shutil.rmtree(hardware.root / "sys")
    done = run("status", *node)
    assert done.returncode == 0
    assert "Not checked: kernel log" in done.stdout and "kernel.dmesg_restrict=0" in done.stdout
    assert "Not checked: PCI bus" in done.stdout


@pytest.mark.slow
def test_a_damaged_entry_is_no_pass_until_it_is_cleared(node, tmp_path):
    status(*node)
    (entry,) = (tmp_path / "named/simulated-gpus").glob("node-*.json")
    entry.write_text("{")
    assert status(*node) == status(*node) == (3, {(None, "LastBurnUnreadable")})
    clear("--node", *node)
    assert status(*node) == (0, set())


@pytest.mark.slow
def test_outside_text_stays_text_and_the_vendor_gets_the_facts(node, hardware, driver, tmp_path):
    odd = '<b>"\x1b[2J'
    hardware.xid(1, 79, rest=f"name={odd}\udcff")
    hardware.nic(odd, "0000:90:00.0", "DOWN")
    driver.set(1, part_number="692-2G520", module_id=6, remapped=3, uncorrected_ever=4)
    driver.set(1, chassis_serial="1821025", chassis_slot=9)
    put(hardware.root / "sys/class/dmi/id/chassis_serial", "CH4SS1S\n")
    put(hardware.root / "sys/bus/pci/slots/27/address", "0000:11:00\n")
    (record := tmp_path / "record").write_text(run("status", "--json", *node).stdout)
    for form in ("text", "nagios", "npd"):
        assert "\x1b" not in run("status", "--format", form, *node).stdout
    assert run("report", record, "--html", tmp_path / "page").returncode == 1
    page = (tmp_path / "page").read_text()
    assert '<b>"' not in page and "\x1b" not in page and page.count("&lt;b&gt;") >= 2
    for fact in (
        *("692-2G520", "Module</dt><dd>6", "Slot</dt><dd>27", "CH4SS1S", "1821025"),
        *("rack</dt><dd>9", "3 remapped rows", "4 uncorrectable in its life", "18 links up"),
        *("NVRM: Xid (PCI:0000:11:00): 79", "nvidia-bug-report.sh"),
    ):
        assert fact in page


def test_errors_that_grew_are_news_and_status_keeps_a_burns_metrics(node, driver, burn, tmp_path):
    def metrics():
        families = text_string_to_metric_families(file.read_text())
        return {(s.name, s.labels.get("code")): s.value for f in families for s in f.samples}

    driver.set(0, remapped=2)
    file = tmp_path / "gpu.prom"
    burn(10, *node, "--prometheus", file, "--inject=1:bitflip@1").finish()
    before = metrics()
    clear(1, *node)
    assert status(*node) == (0, {(0, "OldErrors")})
    driver.set(0, remapped=3)
    done = run("status", *node, "--prometheus", file)
    assert "NewErrors: since its last burn, it has had 1 remapped row(s)" in done.stdout
    assert "Failed before: in 1 of 1 earlier burns, last at " in done.stdout

    now = metrics()
    assert ("gpu_fryer_finding", "WrongResult") not in now and now["gpu_fryer_finding", "NewErrors"]
    assert now["gpu_fryer_gpu_flops", None] == before["gpu_fryer_gpu_flops", None] > 0
    finished, burned = (
        (f"gpu_fryer_{name}_timestamp_seconds", None) for name in ("finished", "last_burn")
    )
    assert now[finished] > before[finished] == before[burned] == pytest.approx(now[burned], abs=2)


@pytest.mark.slow
def test_a_pass_that_could_not_read_the_host_does_not_supersede_its_fault(node, hardware, tmp_path):
    def record(name, second):
        first, *rest = run("status", "--json", *node).stdout.splitlines()
        (header := json.loads(first))["run"]["started_at"] = f"2026-01-01T00:00:{second}Z"
        put(tmp_path / "fleet" / name, "\n".join([json.dumps(header), *rest, ""]))
        return run("report", tmp_path / "fleet").returncode

    hardware.port("mlx5_1", "DOWN")
    assert record("a.jsonl", 10) == 1
    hardware.port("mlx5_1")
    (ports := hardware.root / "sys/class/infiniband").rename(hidden := ports.with_name("hidden"))
    assert record("b.jsonl", 20) == 1
    hidden.rename(ports)
    assert record("c.jsonl", 30) == 3  # it still has no burn
