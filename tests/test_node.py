"""The node check's readers and rules. Each fault has a healthy twin."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.host import pci
from gpu_fryer.host.rdma import RdmaReader
from gpu_fryer.nvidia.kernel_log import KernelLog
from gpu_fryer.records.events import DriverState, KnownNode
from gpu_fryer.records.node_events import HostMemoryErrors, HostPart, KernelError
from hardware import gpu_address
from streams import judge, stream
from stubs import put

IDLE_NIC = "0000:90:00.0"


class Watched:
    """A burn of two GPUs on a good node, whose host is read before it and after it."""

    def __init__(self, hardware):
        self.hardware = hardware.gpus(range(2)).rails()

    def findings(self, change=lambda: None, known=None, uptime_s=86400, passing=True):
        root = str(self.hardware.root)
        log, ports = KernelLog(root), RdmaReader(root, with_counters=True)

        def read():
            ends = [HostPart(part, "read") for part in ("PCI bus", "RDMA ports", "kernel log")]
            return [*pci.read(root), *ports.read(), *log.read(), *ends]

        before = read()
        extra = [*(change() or []), *read(), DriverState(gpu_idx=0), DriverState(gpu_idx=1)]
        events = stream(10, ["H100"] * 2, extra=extra, checks=["burn", "node"], uptime_s=uptime_s)
        for gpu in events[0].detected_gpus:
            gpu.pci_address = f"0000{gpu_address(gpu.index).upper()}"
        events[1:1] = [known or KnownNode(), HostMemoryErrors("mc0", {"corrected": 5}), *before]
        self.verdict = judge(events if passing else events[:-1])
        return {(f.gpu_idx, f.code.value) for f in self.verdict.findings} - {(None, "CutOff")}

    @property
    def said(self):
        return " ".join(finding.message for finding in self.verdict.findings)


@pytest.fixture
def watched(hardware):
    return Watched(hardware)


@pytest.mark.parametrize(
    ("card", "found"),
    [
        ({"driver": None}, {(None, "GpuWithoutDriver")}),
        ({"driver": "nouveau"}, {(None, "GpuWithoutDriver")}),
        ({"driver": "nvidia"}, set()),
        ({"driver": "vfio-pci"}, set()),
        ({"driver": None, "kind": "0x030000"}, {(None, "GpuWithoutDriver")}),
        ({"driver": None, "kind": "0x030000", "device": "0x128b"}, {(None, "UnusedCard")}),
        ({"driver": None, "kind": "0x068000", "device": "0x22a3"}, set()),  # an NVSwitch
    ],
)
def test_a_gpu_that_the_driver_does_not_list(watched, hardware, card, found):
    hardware.gpus([2], **card)
    assert watched.findings() == found


def test_a_gpu_that_left_the_bus_and_gpus_that_only_moved(watched):
    here = [gpu_address(card) for card in range(3)]
    assert watched.findings(known=KnownNode(gpus_on_bus=here)) == {(None, "GpuLeftTheBus")}
    assert gpu_address(2) in watched.said
    assert watched.findings(known=KnownNode(gpus_on_bus=here[1:])) == set()


@pytest.mark.parametrize(
    ("addresses", "link", "found"),
    [
        (["0001:11:00.0", "0002:11:00.0"], (5, 4), {(1, "PcieDegraded")}),
        (["0003:11:00.0", "0000:11:00.0"], (1, 16), set()),  # idle
        (["0004:82:00.0", "0000:82:00.0"], (3, 16), {(None, "NicLinkDegraded")}),
        ([IDLE_NIC], (3, 4), set()),
    ],
)
def test_the_narrowest_bridge_is_named(watched, hardware, addresses, link, found):
    hardware.nic("mlx5_9", IDLE_NIC, "DOWN", layer="Ethernet")
    for address in addresses:
        hardware.link(address, *link)
    assert watched.findings() == found
    assert (f"bridge {addresses[0]}" in watched.said) == bool(found)
    hardware.link(addresses[0], *link, "max")  # now it is built so
    assert watched.findings() == set()


@pytest.mark.parametrize(
    ("address", "kind", "more", "found"),
    [
        ("0000:11:00.0", "correctable", 0, set()),
        ("0000:11:00.0", "correctable", 2, {(1, "FewErrors")}),
        ("0003:11:00.0", "correctable", 5000, {(1, "PcieErrors")}),
        ("0000:10:00.0", "nonfatal", 1, {(0, "PcieErrors")}),
        ("0000:81:00.0", "fatal", 1, {(None, "PcieErrors")}),
    ],
)
def test_aer_errors_count_by_their_growth(watched, hardware, address, kind, more, found):
    hardware.aer(address, kind, 10**6)
    assert watched.findings(lambda: hardware.aer(address, kind, 10**6 + more)) == found


@pytest.mark.parametrize(
    ("counts", "found"),
    [
        ([{"corrected": 5}], set()),
        ([{"corrected": 6}], {(None, "FewErrors")}),
        ([{"corrected": 5000}], {(None, "HostMemoryErrors")}),
        ([{"uncorrected": 3}], set()),
        ([{"uncorrected": 3}, {"uncorrected": 4}], {(None, "HostMemoryErrors")}),
    ],
)
def test_host_memory_errors_count_by_their_growth(watched, counts, found):
    assert watched.findings(lambda: [HostMemoryErrors("mc0", each) for each in counts]) == found


@pytest.mark.parametrize(
    ("line", "earlier", "during"),
    [
        ("Xid (PCI:0000:11:00): 79, pid=1, GPU has fallen off the bus.", "EarlierXid", "FatalXid"),
        ("Xid (0000:11:00): 119, Timeout waiting for RPC", "EarlierXid", "FatalXid"),
        ("Xid (PCI:0000:11:00 GPU-I:05 GPU-CI:00): 95, Uncontained", "EarlierXid", "FatalXid"),
        ("GPU 0000:11:00.0: GPU has fallen off the bus.", "EarlierXid", "FatalXid"),
        ("Xid (PCI:0000:11:00): 149, NETIR Fatal XC0 i0 Link 00", "EarlierXid", "FatalXid"),
        ("Xid (PCI:0000:11:00): 149, NETIR Nonfatal XC0 i0 Link 00", "MinorXid", "MinorXid"),
        ("Xid (PCI:0000:11:00): 145, name=Fatal, RLW Nonfatal XC0", "MinorXid", "MinorXid"),
        ("Xid (PCI:0000:11:00): 31, pid=7, name=a, MMU Fault", "ApplicationXid", "ApplicationXid"),
    ],
)
def test_an_xid_goes_to_its_gpu(watched, hardware, line, earlier, during):
    assert watched.findings(lambda: hardware.log(f"NVRM: {line}")) == {(1, during)}
    assert watched.findings(passing=False) == {(1, earlier)}
    assert "23 h 43 min ago" in watched.said
    assert not watched.findings() & {(1, "EarlierXid")}


def test_a_line_that_a_program_wrote_or_that_only_quotes_an_error_is_ignored(watched, hardware):
    hardware.xid(0, 79, priority=12)
    hardware.log("audit: comm=NVRM: Xid (PCI:0000:10:00): 79, x")
    assert watched.findings(passing=False) == set()


@pytest.mark.parametrize(("word", "code"), [("Fatal", "FatalSxid"), ("Non-fatal", "MinorXid")])
def test_a_switchs_error_is_the_nodes(watched, hardware, word, code):
    line = f"nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, {word}, Link 32 LTSSM Fault Up"
    assert watched.findings(lambda: hardware.log(line)) == {(None, code)}


def test_an_xid_of_a_gpu_that_is_hidden_from_this_job_only_warns(watched, hardware):
    hardware.gpus([2]).xid(2, 119)
    assert watched.findings() == {(None, "MinorXid")}
    hardware.remove(gpu_address(2))
    assert watched.findings() == {(None, "EarlierXid")}


def test_only_a_pass_of_what_failed_clears_an_error_of_the_node(watched, hardware):
    hardware.log("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 32")
    hardware.log("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Data {0x50610002}")
    assert watched.findings() == {(None, "MinorXid")} and "not fatal" not in watched.said
    hardware.gpus([2])
    assert watched.findings() == {(None, "EarlierXid")}
    hardware.boot()
    hardware.xid(2, 79)
    assert watched.findings() == {(None, "EarlierXid")}


def test_a_flood_takes_bounded_space_and_hides_no_fatal_error(hardware):
    with (hardware.root / "dev/kmsg").open("w") as file:
        for number in range(20000):
            file.write(f"4,{number},1,-;NVRM: Xid (PCI:0000:10:00): {1000 + number}, {'x' * 500}\n")
    hardware.xid(1, 79)
    errors = [e for e in KernelLog(str(hardware.root)).read() if isinstance(e, KernelError)]
    assert sum(len(error.line) for error in errors) < 100_000
    assert [error.number for error in errors if error.fatal] == [79]


@given(st.lists(st.binary(max_size=60) | st.just(b"4,1,2,-;NVRM: Xid (PCI:0000:10:00): 7")))
def test_no_bytes_break_the_kernel_logs_reader(tmp_path_factory, parts):
    root = tmp_path_factory.getbasetemp() / "bytes"
    (root / "dev").mkdir(parents=True, exist_ok=True)
    (root / "dev/kmsg").write_bytes(b"".join(parts) + b"\n4,9,9,-;NVRM: Xid (0000:11:00): 79,\n")
    errors = [e for e in KernelLog(str(root)).read() if isinstance(e, KernelError)]
    assert (errors[-1].address, errors[-1].number) == (gpu_address(1), 79)


@pytest.mark.parametrize(
    ("ports", "port", "found"),
    [
        ([2], ("DOWN", 10), {(None, "RailDown")}),
        ([2], ("INIT", 400), {(None, "RailNotActive")}),
        (range(4), ("INIT", 400), {(None, "RailNotActive")}),
        ([2], ("ACTIVE", 200), {(None, "RailSlow")}),
        (range(4), ("ACTIVE", 200), set()),
        (range(3), ("ACTIVE", 200), set()),
        (range(4), ("DOWN", 10), {(None, "UnusedCard")}),
    ],
)
def test_a_card_is_judged_against_its_like(watched, hardware, ports, port, found):
    for number in ports:
        hardware.port(f"mlx5_{number}", *port)
    assert watched.findings() == found
    assert ("mlx5_2" in watched.said) == bool(found)


def test_rails_that_were_up_before_must_be_up_but_not_at_once_after_boot(watched, hardware):
    for number in range(4):
        hardware.port(f"mlx5_{number}", "DOWN")
    known = KnownNode(active_ports={"mlx5_1:1": 400})
    assert (None, "RailDown") in watched.findings(known=known)
    assert (None, "RailNotReady") in watched.findings(known=known, uptime_s=30)
    assert watched.verdict.status == "inconclusive"


def test_what_an_earlier_run_saw_counts_however_many_ports_have_changed(watched, hardware):
    before = {f"mlx5_{number}:1": 400 for number in range(4)}
    renamed = KnownNode(active_ports={f"old_{name}": 400 for name in before})
    assert watched.findings(known=renamed) == set()
    assert watched.findings(known=KnownNode(active_ports=before | {"mlx5_9:1": 400})) == {
        (None, "RailDown")
    }
    for number in range(4):
        hardware.nic(f"second_{number}", f"0000:{0x80 + number:02x}:00.1", "DOWN")
    known = KnownNode(active_ports=before | {"second_0:1": 400})
    assert watched.findings(known=known) == {(None, "RailDown")}
    known = KnownNode(active_ports=dict.fromkeys(before, 800))
    assert watched.findings(known=known) == {(None, "RailSlow")}


def test_a_card_whose_driver_failed_is_down(watched, hardware):
    hardware.function(IDLE_NIC, ids=("0x15b3", "0x1021", "0x020700"), driver=None)
    assert watched.findings() == {(None, "RailDown")}


def test_a_slower_card_away_from_the_gpus_may_be_for_storage(watched, hardware):
    for card in range(2):
        hardware.nic(f"fast_{card}", f"0000:7{card}:00.0", gbps=800, under=f"0002:1{card}:00.0")
        hardware.nic(f"fast_{card + 2}", f"0000:6{card}:00.0", gbps=800, under=f"0002:1{card}:00.0")
    assert watched.findings() == set()


def test_ports_that_are_down_by_design(watched, hardware):
    for number in range(4):
        hardware.nic(f"second_{number}", f"0000:{0x80 + number:02x}:00.1", "DOWN")
        hardware.nic(f"vf_{number}", f"0000:80:01.{number}", "DOWN", virtual=True)
        hardware.nic(f"bridge_{number}", f"0000:05:00.{number}", "INIT", gbps=100)
    hardware.nic("mlx5_bond_0", IDLE_NIC, gbps=200, layer="Ethernet")
    assert watched.findings() == set()
    hardware.port("mlx5_3", "DOWN")
    assert watched.findings() == {(None, "RailDown")}


@pytest.mark.parametrize(
    ("counter", "value", "found"),
    [
        ("link_downed", 7, set()),
        ("link_downed", 0, set()),  # reset
        ("link_downed", "N/A (no PMA)", set()),
        ("link_downed", 8, {(None, "RailDropped")}),
        ("symbol_error", 9, {(None, "FewErrors")}),
        ("symbol_error", 9000, {(None, "RailErrors")}),
        ("local_link_integrity_errors", 8, {(None, "RailErrors")}),
    ],
)
def test_a_ports_errors_count_by_their_growth(watched, hardware, counter, value, found):
    assert watched.findings(lambda: hardware.count("mlx5_1", counter, value)) == found


def test_a_link_that_drops_is_seen_without_counters(watched, hardware):
    put(hardware.port_file("mlx5_1", "counters/link_downed"), None)
    assert (None, "RailDropped") in watched.findings(lambda: hardware.port("mlx5_1", "DOWN"))
