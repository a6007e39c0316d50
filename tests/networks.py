"""Nodes as real network namespaces, joined by bridges: one for management, and two rails."""

import json
import os
import subprocess

from running import command, wait_until

SUBNETS = {"admin": "192.0.2", "r0": "198.51.100", "r1": "203.0.113"}
RENDEZVOUS = ("192.0.2.1", 7000)


class Network:
    def __init__(self, count, mbit=200):
        self.count, self.runs = count, {}
        self._holders = [
            subprocess.Popen(["unshare", "--net", "sleep", "900"]) for _ in range(count + 1)
        ]
        ours = os.stat("/proc/self/ns/net").st_ino  # noqa: PTH116
        wait_until(lambda: all(os.stat(self._path(n)).st_ino != ours for n in range(count + 1)))  # noqa: PTH116
        switch = -1
        for name in SUBNETS:
            self.shell(switch, f"ip link add {name} up type bridge")
        for node in range(count):
            self.shell(node, "ip link set lo up")
            for name in SUBNETS:
                self.plug(node, name, name, f"{SUBNETS[name]}.{node + 1}")
            for rail in ("r0", "r1") if mbit else ():
                self.limit(node, rail, mbit)

    def _path(self, node):
        return f"/proc/{self._holders[node].pid}/ns/net"

    def inside(self, node):
        return ["nsenter", f"--net={self._path(node)}"]

    def shell(self, node, line):
        subprocess.run([*self.inside(node), "sh", "-ec", line], check=True)

    def plug(self, node, name, bridge, address):
        peer = f"peer name {name} netns {self._holders[node].pid}"
        self.shell(-1, f"ip link add {name}n{node} up master {bridge} type veth {peer}")
        self.shell(node, f"ip address add {address}/24 dev {name}; ip link set {name} up")

    def limit(self, node, rail, mbit):
        self.shell(
            node, f"tc qdisc replace dev {rail} root tbf rate {mbit}mbit burst 256kb latency 100ms"
        )

    def cut(self, node, rail):
        self.shell(-1, f"ip link set {rail}n{node} nomaster")

    def start(self, node, *more, rank=None):
        place = ["--node-count", self.count, "--node-rank", node if rank is None else rank]
        words = [
            "network",
            "--json",
            "--simulate=2",
            f"--hostname=n{node}",
            "--rails=r0,r1",
            *place,
        ]
        line = command(*words, "--rendezvous={}:{}".format(*RENDEZVOUS), *more)
        process = subprocess.Popen([*self.inside(node), *line], stdout=subprocess.PIPE, text=True)
        self.runs[len(self.runs) if node in self.runs else node] = run = NodeRun(process)
        return run

    def run(self, *more):
        return [each.finish() for each in [self.start(n, *more) for n in range(self.count)]]

    def close(self):
        for process in (*(run.process for run in self.runs.values()), *self._holders):
            process.kill()
            process.wait()


class NodeRun:
    def __init__(self, process):
        self.process, self.events = process, []

    def until(self, kind):
        for line in self.process.stdout:
            self.events.append(json.loads(line))
            if self.events[-1]["type"] == kind:
                return self.events[-1]
        raise AssertionError(f"no {kind} in {self.events}")

    def finish(self):
        verdict = self.until("verdict")
        self.status, self.findings = verdict["status"], verdict["findings"]
        assert self.process.wait() == ["healthy", "unhealthy", "", "inconclusive"].index(
            self.status
        )
        self.said = " ".join(f"{f['code']}: {f['message']}" for f in self.findings)
        assert "InternalError" not in self.said, self.said
        return self

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]
