"""Copies between GPUs: the plan, who is named, and the real workers."""

import ctypes
import itertools
import json
import os
import signal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.checks.peer_link import steps
from gpu_fryer.host import pci
from gpu_fryer.records.events import Bandwidth, CheckResult, Gpu, PeerLink
from gpu_fryer.supervision.burn_run import worker_environment
from gpu_fryer_kernels.devices import cuda_ipc, libcuda
from hardware import gpu_address
from running import run, status
from streams import judge, stream
from stubs import put

SWITCHED = {"switch": 18}


def found(count, change, far_ends=lambda index: SWITCHED, extra=(), checks=()):
    """`change` gives the fields of the copies that one GPU makes with another."""

    def link(one, other):
        fields = {"checked": 5, "gbps": 360} | (change(one, other) or {})
        rate = Bandwidth(*[fields.pop("gbps") * 1e9] * 2)
        return PeerLink(
            one, other, bandwidths={"write": rate} if fields["checked"] else {}, **fields
        )

    links = itertools.starmap(link, itertools.permutations(range(count), 2))
    results = [CheckResult(index, "peer-link", checked=1) for index in range(count)]
    checks = ["burn", "peer-link", *checks]
    events = stream(10, ["H100"] * count, extra=[*links, *results, *extra], checks=checks)
    for gpu in events[0].detected_gpus:
        gpu.pci_address, gpu.nvlinks_to = gpu_address(gpu.index), far_ends(gpu.index)
    found.verdict = judge(events)
    return {(f.gpu_idx, f.code.value) for f in found.verdict.findings}


@given(st.integers(0, 16))
def test_each_gpu_copies_with_each_other_once_and_no_gpu_is_in_two_pairs_at_once(count):
    gpus = [Gpu(index=index, nvlinks_to=SWITCHED) for index in range(count)]
    plan = steps(gpus, named=False)
    assert sorted(itertools.chain(*plan)) == list(itertools.permutations(range(count), 2))
    assert all(len({*itertools.chain(*step)}) == 2 * len(step) for step in plan)
    assert len(plan) <= 2 * count


def test_pairs_on_pcie_are_tested_only_if_the_check_is_named():
    bridged = [{"b": 12}, {"a": 12}, {}]
    gpus = [Gpu(index=i, pci_address="abc"[i], nvlinks_to=each) for i, each in enumerate(bridged)]
    assert steps(gpus, named=False) == [[(0, 1)], [(1, 0)]]
    assert len(steps(gpus, named=True)) == 6


FAULTS = {
    "PeerLinkMismatch": {"wrong": 1},
    "SlowPeerLink": {"gbps": 180},
    "PeerLinkFailed": {"trouble": "hung", "checked": 0},
}


@given(st.sets(st.integers(0, 7), max_size=6), st.sampled_from(list(FAULTS)))
def test_gpus_that_are_bad_with_all_partners_are_named_and_their_partners_are_not(bad, code):
    assert found(8, lambda *pair: bad & {*pair} and FAULTS[code]) == {(gpu, code) for gpu in bad}


@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize("count", [2, 4])
def test_one_bad_pair_is_named_as_a_pair(code, count):
    findings = found(count, lambda *pair: pair == (1, 0) and FAULTS[code])
    assert findings == {(None, code), (0, "SuspectPair"), (1, "SuspectPair")}
    assert "between GPU 0 and GPU 1" in found.verdict.findings[0].message


@pytest.mark.parametrize(
    ("trouble", "status"), [("refused", "healthy"), ("failed", "healthy"), ("hung", "inconclusive")]
)
def test_a_check_that_never_works_accuses_nobody(trouble, status):
    ((whose, _),) = found(4, lambda *pair: {"trouble": trouble, "checked": 0})
    assert (whose, found.verdict.status) == (None, status)


def test_a_gpu_that_breaks_after_a_clean_round_is_named():
    hung = [PeerLink(3, partner, trouble="hung") for partner in (4, 6)]
    later = [hung[0], PeerLink(6, 0, checked=5), hung[1], PeerLink(4, 1, checked=5)]
    assert found(8, lambda *pair: None, extra=later) == {(3, "PeerLinkFailed")}


def test_wrong_data_on_every_pair_may_be_our_own_fault():
    assert found(4, lambda *pair: {"wrong": 1}) == {(None, "PeerLinkIncomplete")}


@pytest.mark.parametrize("count", [2, 8])
def test_nvlinks_that_are_all_slow_give_a_warning(count):
    assert found(count, lambda *pair: {"gbps": 335}) == set()
    assert found(count, lambda *pair: {"gbps": 168}) == {(None, "WeakLink")}
    assert "168 GB/s, and the floor for 18 NVLink(s) is 198" in found.verdict.findings[0].message


@pytest.mark.parametrize(("count", "healthy_gbps"), [(2, 120), (4, 120), (8, 335)])
def test_links_that_lead_to_unknown_places_may_be_spread_over_all_cards(count, healthy_gbps):
    def unknown(index):
        return {"unknown": 18}

    assert found(count, lambda *pair: {"gbps": healthy_gbps}, unknown) == set()
    assert found(count, lambda *pair: {"gbps": 20}, unknown) == {(None, "WeakLink")}


def test_the_slowest_nvlink_bridge_and_plain_pcie_give_no_warning():
    def bridge(index):
        return {gpu_address(1 - index): 4}

    assert found(2, lambda *pair: {"gbps": 50}, bridge) == set()
    assert found(2, lambda *pair: {"gbps": 25}, bridge) == {(None, "WeakLink")}
    assert found(2, lambda *pair: {"gbps": 6}, lambda index: {}) == set()


def test_only_like_paths_are_compared():
    def links(one, other):
        return 2 if one ^ other == 1 else 1

    def mesh(index):
        return {gpu_address(other): links(index, other) for other in range(4) if other != index}

    assert found(4, lambda *pair: {"gbps": 24 * links(*pair)}, mesh) == set()
    unknown = found(4, lambda *pair: {"gbps": 24 * links(*pair)}, lambda index: {"unknown": 4})
    assert unknown == {(None, "WeakLink")}


def test_over_pcie_acs_and_the_iommu_are_named(hardware):
    above = hardware.function("0002:10:00.0", hardware.function("0001:10:00.0"))
    for card in range(2):
        bridge = hardware.function(f"0003:1{card}:00.0", above)
        hardware.function(gpu_address(card), bridge, ("0x10de", "0x2330", "0x030200"), "nvidia")
        put(hardware.functions[gpu_address(card)] / "iommu_group/type", "DMA-FQ\n")
    aer, acs = bytes.fromhex("0100 8110 0000 0000"), bytes.fromhex("0d00 0100 1f00 1d00")
    (hardware.functions[bridge] / "config").write_bytes(bytes(0x100) + aer + acs)
    found(2, lambda one, other: {"wrong": one}, lambda index: {}, pci.read(str(hardware.root)))
    message = found.verdict.findings[0].message
    assert "iommu=pt" in message and "ACS is on at bridge 0003:11:00.0" in message


def test_an_all_reduce_that_is_wrong_everywhere_is_put_down_to_the_gpu_with_bad_links():
    wrong = [CheckResult(index, "fabric", checked=4, wrong=4) for index in range(4)]
    findings = found(4, lambda *p: 2 in p and {"wrong": 1}, extra=wrong, checks=["fabric"])
    assert findings == {(2, "PeerLinkMismatch"), (2, "FabricMismatch")}


def test_the_calls_to_cuda_pass_their_arguments_rightly(libraries, monkeypatch):
    monkeypatch.setattr(libcuda, "_library", lambda: ctypes.CDLL(libraries / "libcuda.so.1"))
    memory, out = torch.zeros(64, dtype=torch.uint8), torch.zeros(4, dtype=torch.uint8)
    peer = cuda_ipc.CudaPeerMemory(cuda_ipc.handle_of(memory[8:]), stream=0)
    peer.write(2, torch.tensor([1, 2], dtype=torch.uint8))
    peer.read(1, out)
    peer.close()
    assert memory[9:13].tolist() == out.tolist() == [0, 1, 2, 0]
    with pytest.raises(RuntimeError, match=r"stub error \(217"):
        cuda_ipc.CudaPeerMemory("00" * 64 + "+0", stream=0)


def test_a_sites_allocator_settings_do_not_reach_the_workers(monkeypatch):
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        monkeypatch.setenv(name, "expandable_segments:True")
    assert "expandable_segments:True" not in worker_environment().values()


def test_the_driver_says_where_each_nvlink_leads(driver):
    driver.add(far_type=2).add(far_type=0, far_pci="00000000:10:00.0", nvlinks_up=12).add()
    header = json.loads(run("status", "--json", *driver.flags).stdout.splitlines()[0])
    far_ends = [gpu["nvlinks_to"] for gpu in header["detected_gpus"]]
    assert far_ends == [SWITCHED, {"00000000:10:00.0": 12}, {"unknown": 18}]


def test_injected_faults_name_their_gpus_and_the_page_has_the_matrix(burn, tmp_path):
    faults = ["--inject=1:peer-link", "--inject=3:slow-link"]
    page, record = tmp_path / "page", tmp_path / "record"
    done = burn(10, "--simulate", 5, *faults, "--html", page, "--record", record).finish()
    assert "Peer-link: 0 wrong" not in run("report", record).stdout.split("GPU #")[2]
    assert [(f["gpu_idx"], f["code"]) for f in done.verdict["findings"]] == [
        (1, "PeerLinkMismatch"),
        (3, "SlowPeerLink"),
    ]
    assert done.results[0]["peer_gbps"] == {"1": 360, "2": 360, "3": 180, "4": 360}
    assert page.read_text().count("<b>wrong</b>") == 8 and page.read_text().count('%)">180<') == 6


@pytest.mark.parametrize("count", [2, 4])
def test_a_slow_link_is_not_cleared_because_the_others_became_slow_too(burn, tmp_path, count):
    """With two GPUs it is the node's fault, and with four it is the GPU's."""
    flags = ["--simulate", count, "--state-dir", tmp_path, "--checks=peer-link"]
    failed = burn(10, *flags, "--inject=1:slow-link").finish()
    seconds = failed.verdict["findings"][0]["command"].split()[1]
    all_slow = [f"--inject={gpu}:slow-link" for gpu in range(count)]
    assert burn(seconds, *flags, *all_slow).finish().codes() == {"FailedEarlier", "WeakLink"}
    assert run("report", tmp_path / "drills").returncode == 1
    assert burn(seconds, *flags).finish().status == "healthy"
    assert run("report", tmp_path / "drills").returncode == 0


def test_a_bad_pair_stands_against_the_node_until_a_pass(burn, tmp_path):
    flags = ["--simulate", 2, "--state-dir", tmp_path]
    finding = burn(10, *flags, "--inject=1:slow-link").finish().finding("SlowPeerLink", None)
    assert status(*flags) == (1, {(None, "FailedEarlier")})
    assert burn(10, *flags, "--gpus", 0).finish().codes() == {"FailedEarlier"}
    assert burn(*finding["command"].split()[1:]).finish().status == "healthy"


@pytest.mark.parametrize(
    ("fault", "statuses", "code"),
    [
        ("kill", "healthy healthy healthy", "WorkerKilled"),
        ("hang", "healthy unhealthy healthy", "Hang"),
    ],
)
def test_a_worker_that_is_lost_in_the_check_costs_its_partners_nothing(burn, fault, statuses, code):
    done = burn(10, "--simulate", 3, "--checks=peer-link", f"--inject=1:{fault}@1").finish()
    assert (done.statuses, done.codes()) == (statuses.split(), {code})


def test_a_gpu_whose_copies_hang_is_named_when_the_all_reduce_stops(burn, tmp_path):
    """Every copy to or from the memory of GPU 2 blocks."""
    put(
        tmp_path / "sitecustomize.py",
        """
import sys, time
if sys.orig_argv[-1] == "gpu_fryer_kernels.entry":
    from gpu_fryer_kernels.checks.peer_link import _Copier
    copy = _Copier.copy
    _Copier.copy = lambda self, peer, link, seconds: (
        time.sleep(99 * (2 in (link.gpu_idx, link.partner_idx))), copy(self, peer, link, 0)
    )
""",
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    running = burn(10, "--simulate", 4, "--checks=fabric", env=environment)
    running.until("progress", second=6)
    os.kill(running.worker_pid(0), signal.SIGKILL)
    done = running.finish()
    assert done.codes(2) == {"PeerLinkFailed", "FabricIncomplete"}
    assert done.statuses.count("unhealthy") == 1
