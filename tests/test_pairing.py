"""The parts of `gpu-fryer network` that need no network."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.errors import BadCommand
from gpu_fryer.evidence.node_tally import NodeTally
from gpu_fryer.host import pci, traffic
from gpu_fryer.host.rdma import RdmaReader
from gpu_fryer.network import placement, rails
from gpu_fryer.network.pairing import MAX_ROUNDS, Pairing
from gpu_fryer.network.placement import Address, Placement
from gpu_fryer.nvidia import nccl
from gpu_fryer.records.events import Gpu
from gpu_fryer.records.network_events import (
    NetworkJoined,
    NetworkPlace,
    Rail,
    RailResult,
    RailTest,
    Transfer,
)
from hardware import gpu_address
from streams import findings, stream


def states(count, passes):
    pairing = Pairing(range(count))
    for number in range(MAX_ROUNDS):
        for pairs in pairing.turns():
            assert len({end for pair in pairs for end in pair}) == 2 * len(pairs)
            for pair in pairs:
                pairing.record(*pair, passes(number, {*pair}))
    return [pairing.state(end) for end in range(count)]


@st.composite
def clusters(draw, most_share):
    count = draw(st.integers(4, 12) | st.integers(4, 1024))
    most = int(count * most_share)
    size = draw(st.just(most) | st.integers(0, most))
    return count, set(draw(st.randoms(use_true_random=True)).sample(range(count), size))


@given(clusters(0.25))
def test_with_up_to_a_quarter_bad_exactly_the_bad_ones_are_named(cluster):
    count, bad = cluster
    expected = ["faulty" if end in bad else "passed" for end in range(count)]
    assert states(count, lambda number, pair: not pair & bad) == expected


@given(clusters(1))
def test_with_more_bad_no_good_node_is_accused_and_no_bad_one_passes(cluster):
    count, bad = cluster
    for end, state in enumerate(states(count, lambda number, pair: not pair & bad)):
        assert state not in (("passed", "not repeated") if end in bad else ("faulty",))


def test_where_the_evidence_cannot_tell():
    assert states(2, lambda *_: False) == ["undecided"] * 2
    assert states(6, lambda *_: False) == ["fails everywhere"] * 6
    once = states(4, lambda number, pair: number or pair != {0, 1})
    assert once == ["not repeated"] * 2 + ["passed"] * 2
    assert states(1, lambda *_: True) == ["untested"]


UNSET = Placement(-1, 0)
SRUN = {"SLURM_STEP_NODELIST": "g[08-11]", "SLURM_NODEID": "2", "SLURM_JOB_ID": "7"}
TORCHRUN = {"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "3", "MASTER_ADDR": "m", "MASTER_PORT": "9000"}


@pytest.mark.parametrize(
    ("given", "variables", "expected"),
    [
        (UNSET, {}, (0, 1, None)),
        (UNSET, SRUN, (2, 4, ("g08", placement.port_for("7.None")))),
        (UNSET, SRUN | TORCHRUN | {"TORCHELASTIC_RUN_ID": "x"}, (1, 3, ("m", 9001))),
        (
            UNSET,
            {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "m", "MASTER_PORT": "9"},
            (1, 2, ("m", 9)),
        ),
        (
            Placement(-1, 4, Address("job-0", 1)),
            {"JOB_COMPLETION_INDEX": "3"},
            (3, 4, ("job-0", 1)),
        ),
        (Placement(-1, 0, None, ["a", "me"]), {}, (1, 2, ("a", placement.DEFAULT_PORT))),
    ],
)
def test_each_launcher_places_the_node(given, variables, expected):
    assert placement.place(given, "ME.example", variables)[:3] == expected


@pytest.mark.parametrize(
    ("given", "variables", "words"),
    [
        (Placement(1, 2), {}, "--rendezvous is needed"),
        (UNSET, {"JOB_COMPLETION_INDEX": "0"}, "--node-count is needed"),
        (Placement(2, 2, Address("a", 1)), {}, "rank 2 of 2"),
        (UNSET, SRUN | {"SLURM_LOCALID": "1"}, "once on each node"),
        (Placement(-1, 0, None, ["a", "b"]), {}, "not among --nodes"),
    ],
)
def test_a_placement_that_cannot_work_is_refused(given, variables, words):
    with pytest.raises(BadCommand, match=words):
        placement.place(given, "me", variables)


def test_each_gpu_gets_its_nearest_rail_within_the_sites_setting(hardware, monkeypatch):
    hardware.gpus(range(2)).nic("mlx5_0", "0000:70:00.0", gbps=800)
    hardware.nic("mlx5_1", "0000:71:00.0", under="0002:11:00.0")
    hardware.nic("mlx5_2", "0000:72:00.0", under="0002:10:00.0", gbps=100)
    hardware.nic("mlx5_10", "0000:73:00.0", under="0002:10:00.0")
    node, root = NodeTally(), str(hardware.root)
    for event in (*pci.read(root), *RdmaReader(root, False).read()):
        node.add(event, 0)
    gpus = [Gpu(index=index, pci_address=gpu_address(index)) for index in range(2)]

    def chosen(setting, *named):
        monkeypatch.setenv("NCCL_IB_HCA", setting)
        return [
            (each.rail.name, each.gpu.index) for each in rails.choose(named, gpus, node, True, [])
        ]

    assert chosen("mlx5") == chosen("mlx5_1") == [("mlx5_10:1", 0), ("mlx5_1:1", 1)]
    assert chosen("^=mlx5_10:1") == [("mlx5_2:1", 0), ("mlx5_1:1", 1)]
    assert chosen("=mlx5_1") == chosen("mlx5", "MLX5_1") == [("mlx5_1:1", 1)]
    node.ports["mlx5_1:1"].state = "DOWN"
    assert chosen("mlx5_1") == [("mlx5_10:1", 0), ("mlx5_1:1", 1)]
    hardware.count("mlx5_1", "port_xmit_data", 25)
    assert traffic.sent_bytes(Rail("mlx5_1:1", True), root) == 100


def test_nccls_log_shows_the_path():
    channel = "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/"
    assert nccl.path_in(f"NCCL INFO Using network IB\n{channel}IB/0/GDRDMA\n") == (
        False,
        True,
        "",
        True,
    )
    assert nccl.path_in(f"{channel}AWS Libfabric/0\n").gpu_direct is False
    assert nccl.path_in("NCCL INFO Using network Socket\nNCCL WARN no").sockets
    assert nccl.is_of_the_setup("Call to ibv_reg_mr failed with error Cannot allocate memory")
    assert not nccl.is_of_the_setup("NET/IB : Got completion from peer with status=12 hca mlx5_1")


@pytest.mark.parametrize(
    ("transfer", "state", "codes"),
    [
        ({}, "passed", set()),
        ({"gpu_direct": False}, "passed", {"NoGpuDirect"}),
        ({"carried_bytes": None}, "passed", {"RailUnproven"}),
        ({"bytes_per_s": 20e9}, "passed", {"WeakLink"}),
        ({"ending": "bypassed"}, "untested", {"RailBypassed"}),
        ({"ending": "slow"}, "not repeated", {"WeakLink"}),
        ({"ending": "wrong"}, "not repeated", {"NetworkUndecided"}),
        ({"ending": "failed"}, "fails everywhere", {"NetworkUndecided"}),
    ],
)
def test_what_a_rails_tests_mean(transfer, state, codes):
    good = {"ending": "passed", "bytes_per_s": 45e9, "carried_bytes": 1, "gpu_direct": True}
    test = RailTest(
        round=1, rail="a", partner="n", partner_rail="a", transfer=Transfer(**good | transfer)
    )
    extra = [NetworkJoined([Rail("a", True, 400)], 1), test, RailResult("a", state)]
    events = stream(10, ["H100"], extra=extra, network=NetworkPlace(0, 4))
    assert findings(events) == {(None, code) for code in codes}
