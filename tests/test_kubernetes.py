"""The manifests, against a real API server. No pod runs, so their commands are run here."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from running import needs, run, wait_until

MANIFESTS = Path(__file__).parent.parent / "container/kubernetes"
_SERVER = """
ip link set lo up
openssl genrsa -out key 2048
echo 'token,tester,1,system:masters' >tokens
etcd --data-dir etcd --unsafe-no-fsync &
exec kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens \
    --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --endpoint-reconciler-type=none \
    --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=https://issuer.invalid \
    --service-account-key-file=key --service-account-signing-key-file=key \
    --disable-admission-plugins=ServiceAccount
"""


@pytest.fixture
def dry_run(tmp_path):
    """In namespaces of its own that hold only loopback."""
    line = ["unshare", "--net", "--pid", "--kill-child", "sh", "-c", _SERVER]
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(line, cwd=tmp_path, stdout=log, stderr=log)

    def kubectl(*words, **options):
        inside = ["nsenter", f"--net=/proc/{server.pid}/ns/net", "kubectl"]
        to = ["--server=https://127.0.0.1:6443", "--token=token", "--insecure-skip-tls-verify"]
        environment = {"PATH": os.environ["PATH"], "HOME": tmp_path}
        return subprocess.run(
            [*inside, *to, *words], capture_output=True, text=True, env=environment, **options
        )

    try:
        wait_until((tmp_path / "apiserver.crt").exists)
        wait_until(lambda: not kubectl("get", "namespace", "default").returncode, timeout_s=120)
        yield lambda text: kubectl("create", "--dry-run=server", "-ojson", "-f-", input=text)
    finally:
        server.kill()
        server.wait()


@needs("kube-apiserver", root=True)
def test_the_manifests_are_valid_and_their_commands_leave_a_message(dry_run, tmp_path, hardware):
    commands = set()
    for name in ("job", "cronjob", "init-container"):
        text = (MANIFESTS / f"{name}.yaml").read_text()
        assert dry_run(text.replace("terminationMessagePolicy", "misspelt")).returncode
        done = dry_run(text)
        assert done.returncode == 0, done.stderr
        spec = json.loads(done.stdout)["spec"]
        for key in ("jobTemplate", "template"):
            spec = spec[key]["spec"] if key in spec else spec
        container = spec.get("initContainers", spec["containers"])[0]
        assert f"--verdict-file={container['terminationMessagePath']}" in container["args"]
        mounts = {mount["mountPath"]: mount.get("readOnly") for mount in container["volumeMounts"]}
        assert "--host-root=/host" in container["args"]
        assert all(mounts[f"/host/{path}"] for path in ("proc", "sys", "dev/kmsg"))
        commands.add(tuple(container["args"][1:]))

    done = dry_run((MANIFESTS / "network.yaml").read_text())
    assert done.returncode == 0, done.stderr
    job = json.JSONDecoder().raw_decode(done.stdout)[0]
    words = job["spec"]["template"]["spec"]["containers"][0]["args"]
    here = [*hardware.flags, "--state-dir", tmp_path, "--verdict-file", tmp_path / "message"]
    here += ["--simulate=1", "--rendezvous=127.0.0.1", "--join-wait=0"]
    done = run(*words, *here, env=os.environ | {"JOB_COMPLETION_INDEX": "2"})
    assert done.returncode == 3 and '"network":{"node_rank":2,"node_count":4}' in done.stdout

    for number, arguments in enumerate(commands):
        (message := tmp_path / "message").write_text("")
        inode = message.stat().st_ino
        here = ["--verdict-file", message, "--state-dir", tmp_path / f"state{number}"]
        here += ["--inject=7:bitflip"]
        here += hardware.flags
        environment = os.environ | {"GPU_FRYER_HOSTNAME": "the-node"}
        done = run(10, *arguments, "--simulate", 8, *here, env=environment)
        assert done.returncode == 1 and message.stat().st_ino == inode
        (line,) = message.read_text().splitlines()
        assert line.startswith("SIMULATED UNHEALTHY: GPU 7 (WrongResult): 1 wrong matmul")
        assert (
            "unhealthy: the-node"
            in run("report", "-", "--nodes=the-node", input=done.stdout).stdout
        )


def test_node_problem_detector_gets_its_answer(driver):
    (rule,) = json.loads((MANIFESTS / "node-problem-detector.json").read_text())["rules"]
    driver.add(2)
    assert run(*rule["args"], *driver.flags, "--state-dir", driver.folder).returncode == 0
    driver.set(1, remap_failed=1)
    done = run(*rule["args"], *driver.flags, "--state-dir", driver.folder)
    assert done.returncode == 1 and "GPU 1 RemapFailed" in done.stdout
