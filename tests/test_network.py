"""`gpu-fryer network` over real network namespaces, with gloo in place of NCCL."""

import signal
import subprocess
import sys

import pytest

from networks import RENDEZVOUS
from running import needs, run, script, status, wait_until
from stubs import put

pytestmark = needs("tc", root=True)
FLIPS_A_BIT = """
import sys
if sys.orig_argv[-1] == "gpu_fryer_kernels.entry":
    from gpu_fryer_kernels.known_sum import KnownSum
    part = KnownSum.part
    KnownSum.part = lambda *given: (out := part(*given), out[-1].bitwise_xor_(1))[0]
"""


def statuses(runs):
    return " ".join(each.status for each in runs)


def test_a_clean_run_of_an_odd_number_of_nodes_with_strangers_at_the_port(network):
    nodes = network(3)
    first = nodes.start(0)
    stray = f"""
import socket, time
held = [socket.create_connection({RENDEZVOUS}) for _ in range(4)]
for each, data in zip(held, [b"GET / HTTP/1.1\\r\\n", b"x" * 200000, b'{{"type":"Go"}}\\n']):
    each.send(data)
time.sleep(1)
"""
    line = [*nodes.inside(1), sys.executable, "-c", stray]
    wait_until(lambda: not subprocess.run(line, capture_output=True).returncode)
    foreign = nodes.start(2, "--run-id=another", rank=1).finish()
    assert foreign.status == "inconclusive" and "another run" in foreign.said

    runs = [each.finish() for each in (first, nodes.start(1), nodes.start(2))]
    assert statuses(runs) == "healthy healthy healthy" and not any(r.findings for r in runs)
    for each in runs:
        for transfer in (test["transfer"] for test in each.of_type("rail_test")):
            assert transfer["carried_bytes"] == pytest.approx(transfer["checked_bytes"], rel=0.2)
        assert each.of_type("all_reduce")[0]["nodes"] == 3
    assert subprocess.run(line, capture_output=True).returncode


def test_a_slow_rail_is_named_and_stands_until_a_network_test_passes(network, tmp_path, burn):
    (nodes := network(4)).limit(2, "r1", 50)
    runs = nodes.run("--state-dir", tmp_path)
    assert statuses(runs) == "healthy healthy unhealthy healthy"
    assert runs[2].said.startswith("SlowNetwork: rail r1 was slow") and "r0" not in runs[2].said
    assert runs[0].of_type("all_reduce")[0]["nodes"] == 3
    assert "unhealthy: n2" in run("report", tmp_path / "drills").stdout

    flags = ["--simulate=2", "--state-dir", tmp_path]
    assert status(*flags, "--hostname=n3") == (0, set())
    assert burn(10, *flags, "--hostname=n2", "--record=/dev/null").finish().codes() == {
        "FailedEarlier"
    }
    two = ["--state-dir", tmp_path, "--rails=r1", "--node-count=2", "--record=/dev/null"]
    pair = [nodes.start(0, *two), nodes.start(2, *two, rank=1)]
    assert statuses(each.finish() for each in pair) == "healthy unhealthy"
    nodes.limit(2, "r1", 200)
    assert statuses(nodes.run("--state-dir", tmp_path)) == "healthy healthy healthy healthy"
    assert status(*flags, "--hostname=n2") == (0, set())
    assert run("report", tmp_path / "drills").returncode == 0


def test_a_dead_link_is_named_even_on_rank_0(network):
    (nodes := network(4)).cut(0, "r0")
    runs = nodes.run()
    assert statuses(runs) == "unhealthy healthy healthy healthy"
    assert runs[0].said.startswith("NetworkFailed: rail r0 failed")


def test_two_bad_nodes_that_are_first_paired_with_each_other(network):
    (nodes := network(5)).limit(2, "r0", 50)
    nodes.limit(3, "r0", 50)
    assert statuses(nodes.run("--rails=r0")) == "healthy healthy unhealthy unhealthy healthy"


def test_one_slow_node_of_three_does_not_set_the_usual_rate(network):
    (nodes := network(3)).limit(0, "r0", 50)
    assert statuses(nodes.run("--rails=r0")) == "unhealthy healthy healthy"


def test_rails_in_another_order_on_one_node_accuse_nobody(network):
    nodes = network(4)
    runs = [nodes.start(node, *["--rails=r1,r0"] * (node == 2)) for node in range(4)]
    assert "unhealthy" not in statuses(each.finish() for each in runs)
    assert "RailBypassed" in runs[2].said


def test_a_link_that_drops_for_some_seconds_does_not_pass_unseen(network):
    nodes = network(2)
    runs = [nodes.start(node) for node in range(2)]
    sent = [*nodes.inside(1), "awk", "/r1:/ { exit $10 < 15e6 }", "/proc/net/dev"]
    wait_until(lambda: not subprocess.run(sent).returncode)
    nodes.shell(-1, "ip link set r1n1 nomaster; sleep 3; ip link set r1n1 master r1")
    first = runs[1].finish().of_type("rail_test")[:2]
    assert [test["transfer"]["ending"] == "passed" for test in first] == [True, False]


def test_two_nodes_cannot_tell_which_is_bad(network):
    (nodes := network(2)).limit(1, "r1", 50)
    runs = nodes.run()
    assert statuses(runs) == "inconclusive inconclusive" and "cannot tell" in runs[0].said


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_a_lost_node_and_one_that_never_joins_cost_the_others_nothing(network, number, tmp_path):
    nodes = network(5)
    runs = [nodes.start(n, "--join-wait=8", f"--record={tmp_path}/{n}.jsonl") for n in range(4)]
    runs[3].until("network_joined")
    runs.pop().process.send_signal(number)
    assert statuses(each.finish() for each in runs) == "healthy healthy healthy"
    assert runs[2].said == "NodesMissing: 2 node(s) never joined or were lost: n3,rank4"
    (tmp_path / "3.jsonl").unlink()
    assert run("report", tmp_path).stdout.endswith("inconclusive: n3,rank4\n")


def test_the_last_all_reduce_is_repeated_without_a_node_that_is_lost_in_it(network):
    nodes = network(4)
    *runs, last = [nodes.start(node, "--rails=r0") for node in range(4)]
    last.until("rail_result")
    last.process.kill()
    assert statuses(each.finish() for each in runs) == "healthy healthy healthy"
    assert runs[0].of_type("all_reduce")[0]["nodes"] == 3


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_every_node_has_a_verdict_without_rank_0(network, number):
    nodes = network(3)
    first, *others = [nodes.start(node) for node in range(3)]
    first.until("network_joined")
    first.process.send_signal(number)
    assert statuses(each.finish() for each in others) == "inconclusive inconclusive"
    assert others[0].said.startswith("NetworkIncomplete: rank 0 ")
    first.process.kill()
    assert "was not reached" in nodes.start(1, "--join-wait=1").finish().said


def test_a_lone_node_tests_its_rails_through_the_switch_or_says_that_it_did_not(network):
    nodes = network(1)
    nodes.plug(0, "r2", "r0", "198.51.100.2")
    assert "RailBypassed" in nodes.run("--rails=r0,r2")[0].said
    nodes.shell(
        0,
        """
        echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
        ip rule add pref 9 table local; ip rule del pref 0
        ip rule add pref 1 iif lo to 198.51.100.2 table 1; ip route add default dev r0 table 1
        ip rule add pref 2 iif lo to 198.51.100.1 table 2; ip route add default dev r2 table 2
        """,
    )
    assert statuses(nodes.run("--rails=r0,r2")) == "healthy"


def test_a_wrong_bit_names_its_node(network, tmp_path, monkeypatch):
    put(tmp_path / "sitecustomize.py", FLIPS_A_BIT)
    nodes = network(3)
    runs = [nodes.start(node, "--rails=r0") for node in range(2)]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    runs.append(nodes.start(2, "--rails=r0"))
    assert statuses(each.finish() for each in runs) == "healthy healthy unhealthy"
    assert runs[2].said.startswith("NetworkMismatch: rail r0 gave wrong data")


@needs("slurmctld", root=True)
def test_under_srun_it_needs_no_option(cluster):
    output = cluster().slurm("srun --label -p main -N2 gpu-fryer network --simulate 1")
    assert output.count("All-reduce over 2 nodes") == output.count("Rail lo: passed") == 2


@needs("slurmctld", root=True)
def test_a_sweep_tests_the_nodes_that_passed_and_reruns_one_with_a_bad_rail(cluster, tmp_path):
    slurm, out = cluster(), tmp_path / "out"
    body = f'PYTHONPATH={tmp_path}/$SLURMD_NODENAME exec gpu-fryer "$@"'
    put(fault := tmp_path / "n2/sitecustomize.py", FLIPS_A_BIT)
    words = ["--nodes=n[1-3]", "--network", "--drain", "--command", script(tmp_path / "run", body)]
    done = slurm.sweep(out, *words, "--", 10, "--simulate=1", "--state-dir", tmp_path / "state")
    assert done.statuses == {"n1": "healthy", "n2": "unhealthy", "n3": "healthy"}
    assert "rail lo" in done.message("n2", "NetworkMismatch") and "n2 is not drained" in done.stderr
    assert done.rows["n1"]["all_reduce_gbps"] > 0
    assert run("report", tmp_path / "out").returncode == 1

    fault.unlink()
    assert set(slurm.sweep(out, "--rerun").statuses.values()) == {"healthy"}
    assert "All-reduce over 3 nodes" in run("report", out).stdout
