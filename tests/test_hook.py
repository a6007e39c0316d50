"""The Prolog, Epilog and HealthCheckProgram, on a real Slurm cluster."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import HOOKS
from gpu_fryer.records.events import Gpu
from gpu_fryer.slurm import drain_policy, gres
from gpu_fryer.slurm.commands import Node
from gpu_fryer.slurm.drain_policy import Unfit
from running import needs, run, script, wait_until
from stubs import put

pytestmark = needs("slurmctld", root=True)
HEALTH = "HealthCheckProgram"


@pytest.fixture
def hook(tmp_path):
    """The shipped hook, with its settings file in another place, and simulated GPUs."""

    def make(**by_node):
        cases = "".join(f"{node}) {words};; " for node, words in by_node.items())
        put(
            tmp_path / "settings",
            f"PATH={Path(shutil.which('sinfo')).parent}:{Path(sys.executable).parent}:$PATH\n"
            f"GPU_FRYER_SIMULATE=2 GPU_FRYER_STATE_DIR={tmp_path}/$SLURMD_NODENAME\n"
            f"case $SLURMD_NODENAME in {cases}esac\n",
        )
        body = f"""
            [ -s {tmp_path}/conf ] || exit 0  # the cluster is still starting
            export GPU_FRYER_HOOK_SETTINGS={tmp_path}/settings SLURM_CONF=$(cat {tmp_path}/conf)
            {HOOKS}/hook; code=$?; echo $code >>{tmp_path}/$SLURMD_NODENAME.ran; exit $code
        """
        return path if (path := tmp_path / "hook").exists() else script(path, body)

    return make


def start(cluster, path, tmp_path, *kinds):
    settings = ["BatchStartTimeout=120", "HealthCheckInterval=3", *(f"{k}={path}" for k in kinds)]
    slurm = cluster(*settings)
    (tmp_path / "conf").write_text(f"{slurm.folder}/slurm.conf")
    return slurm


def stub(driver):
    return f"GPU_FRYER_NVML_LIB_PATH={driver.library} STUB_DRIVER={driver.folder}"


def submit(slurm, node, tmp_path):
    slurm.slurm(f"sbatch -p main,spare -w {node} --gres=gpu:1 --wrap 'touch {tmp_path}/{node}.job'")


def two_more_runs(tmp_path, node):
    wait_until((ran := tmp_path / f"{node}.ran").exists)
    size = ran.stat().st_size
    wait_until(lambda: ran.stat().st_size > size + 2)


@pytest.mark.parametrize("kind", ["Prolog", "Epilog"])
def test_the_job_hook_drains_a_node_that_cannot_run_a_gpu_job(
    cluster, hook, driver, tmp_path, kind
):
    busy = stub(driver.add(2, processes=1))
    path = hook(n1="GPU_FRYER_INJECT=0:bitflip", n2=busy, n3="GPU_FRYER_INJECT=0:silent")
    slurm = start(cluster, path, tmp_path, kind)
    for node in ("n1", "n2", "n3"):
        submit(slurm, node, tmp_path)
    wait_until(lambda: len(list(tmp_path.glob("*.ran"))) == 3, timeout_s=120)
    wait_until(lambda: "COMPLETING" not in slurm.slurm("squeue -h -o %T"))
    assert list(drained := slurm.drained()) == ["n1", "n3"]
    assert "GPU 0 WrongResult" in drained["n1"] and drained["n1"].endswith("[serial SIM0000]")
    assert drained["n3"].startswith("gpu-fryer: not ready: SIMULATED GPU 0 SensorsSilent")
    wait_until(lambda: (tmp_path / "n2.job").exists())
    assert [(tmp_path / f"{n}.job").exists() for n in ("n1", "n3")] == [kind == "Epilog"] * 2
    (burnt,) = (tmp_path / "n1/drills").iterdir()
    assert len(json.loads(burnt.read_text().splitlines()[0])["detected_gpus"]) == 1


def test_the_health_check_lifts_only_its_own_drain_for_the_driver(cluster, hook, driver, tmp_path):
    sick = stub(driver.add(2, fabric_state=2))
    slurm = start(cluster, hook(n1=sick, n2="GPU_FRYER_NVML_LIB_PATH=/absent"), tmp_path, HEALTH)
    wait_until(lambda: len(slurm.drained()) == 2)
    assert "not ready: SIMULATED GPU 0 FabricDown" in slurm.drained()["n1"]
    assert "not ready: SIMULATED NoDriver" in slurm.drained()["n2"]

    slurm.slurm("scontrol update NodeName=n2 State=DRAIN Reason=ticket")
    hook(n1=sick)
    for card in (0, 1):
        driver.set(card, fabric_state=3)
    wait_until(lambda: slurm.drained() == {"n2": "ticket"})

    driver.set(1, mask=0x48)
    wait_until(lambda: "GPU 1 Throttling" in slurm.drained().get("n1", ""))
    driver.set(1, mask=0)
    two_more_runs(tmp_path, "n1")
    assert list(slurm.drained()) == ["n1", "n2"]


def test_the_health_check_judges_the_rails_and_the_description(cluster, hook, hardware, tmp_path):
    hardware.rails().port("mlx5_1", "INIT")
    put(tmp_path / "good", "gpu_count = 8")
    put(tmp_path / "misspelt", "gpu_cuont = 2")
    path = hook(
        n1=f"GPU_FRYER_HOST_ROOT={hardware.root} GPU_FRYER_EXPECT={tmp_path}/misspelt",
        n2=f"GPU_FRYER_EXPECT={tmp_path}/good",
    )
    slurm = start(cluster, path, tmp_path, HEALTH)
    wait_until(lambda: len(slurm.drained()) == 2)
    assert "not ready: SIMULATED RailNotActive: RDMA card mlx5_1" in slurm.drained()["n1"]
    assert "Unexpected: gpu_count is 2, and 8 is expected" in slurm.drained()["n2"]
    hardware.port("mlx5_1")
    wait_until(lambda: list(slurm.drained()) == ["n2"])


def test_a_node_is_back_once_cuda_starts_again(cluster, hook, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('no CUDA')")
    slurm = start(cluster, hook(n1=f"PYTHONPATH={tmp_path}"), tmp_path, "Prolog", HEALTH)
    submit(slurm, "n1", tmp_path)
    wait_until(slurm.drained)
    two_more_runs(tmp_path, "n1")
    assert "not ready" in slurm.drained()["n1"] and not (tmp_path / "n1.job").exists()
    hook()
    wait_until(lambda: not slurm.drained(), timeout_s=120)


def test_the_whole_cycle_of_fault_drain_repair_accept_and_job(cluster, hook, tmp_path):
    slurm = start(cluster, hook(), tmp_path, "Epilog", HEALTH)

    def fail_and_accept(name):
        hook(n1="GPU_FRYER_INJECT=0:bitflip")
        submit(slurm, "n1", tmp_path)
        wait_until(slurm.drained, timeout_s=120)
        (tmp_path / "n1.job").unlink()
        hook()
        wait_until(lambda: not slurm.slurm("squeue -h"))
        slurm.slurm("scontrol update NodeName=n1 State=RESUME")
        wait_until(slurm.drained)
        line = [HOOKS / "accept", "N1", tmp_path / name, "--", 10, "--simulate", 2]
        accept = slurm.start(line, GPU_FRYER_HOOK_SETTINGS=str(tmp_path / "settings"))
        output, errors = accept.communicate(timeout=240)
        assert "No reservations" in slurm.slurm("scontrol show reservations"), errors
        return accept.returncode, output.splitlines()[-1]

    assert fail_and_accept("first") == (0, "n1: in service")
    two_more_runs(tmp_path, "n1")
    history = run("history", "--simulated", "--state-dir", tmp_path / "n1").stdout
    assert not slurm.drained() and "accepted the node after the burn in" in history
    exit_code, last_line = fail_and_accept("second")
    assert exit_code == 3 and "bit errors in two runs: replace it" in last_line


@pytest.mark.parametrize("context", ["prolog_slurmd", "epilog_slurmd"])
def test_a_drain_that_cannot_be_made_fails_the_script(tmp_path, context):
    script(tmp_path / "bin/sinfo", "echo 'up|~|main|~|n1|~|gpu:2|~|idle|~|none'")
    script(tmp_path / "bin/scontrol", "exit 1")

    def hook(path, visible="0"):
        (settings := tmp_path / "settings").write_text(
            f"PATH={path} GPU_FRYER_NVML_LIB_PATH=/absent GPU_FRYER_STATE_DIR={tmp_path}"
        )
        variables = {"SLURMD_NODENAME": "n1", "SLURM_SCRIPT_CONTEXT": context}
        variables |= {"CUDA_VISIBLE_DEVICES": visible, "GPU_FRYER_HOOK_SETTINGS": settings}
        return subprocess.call(HOOKS / "hook", env=variables)

    ours = Path(sys.executable).parent
    assert hook(ours) == hook(f"{ours}:{tmp_path}/bin") == 1
    assert hook(ours, visible="") == hook(tmp_path) == 0


@pytest.mark.parametrize(
    ("gres", "state", "reason", "why", "action"),
    [
        ("(null)", "idle", "none", Unfit("x", False), None),
        ("gpu:8", "mixed", "none", Unfit("x", False), "drain"),
        ("gpu:8", "down*", "a ticket", Unfit("x", True), None),
        ("gpu:8", "drained", "gpu-fryer: not ready: NoDriver", Unfit("x", True), "drain"),
        ("gpu:8", "drained", "gpu-fryer: not ready: NoDriver", None, "undrain"),
        ("gpu:8", "drained", "gpu-fryer: GPU 0 TooHot", None, None),
        ("gpu:8", "drained", "gpu-fryer: GPU 0 TooHot", Unfit("x", False), None),
    ],
)
def test_what_the_hook_does_about_a_drain(gres, state, reason, why, action):
    assert drain_policy.action(Node("n", [], gres, state, reason), why) == action


@pytest.mark.parametrize(
    ("text", "indices"),
    [
        ("", [2, 0]),
        ("Name=gpu File=/dev/nvidia[0-2]  # AutoDetect=nvml", [2, 0]),
        ("NodeName=n[1-4] Name=gpu File=/dev/nvidia2,/dev/nvidia1", [0, 1]),
        ("NodeName=other Name=gpu File=/dev/nvidia[1-2]", [2, 0]),
        ("autodetect=NVML\r\nName=gpu File=/dev/nvidia[0-2]", [0, 1]),
        ("AutoDetect=nvml\nNodeName=n1 AutoDetect=off", [2, 0]),
        ("Include more.conf", [0, 1]),
        ("Name=gpu File=/dev/nvidia[2-3]", [1, None]),
    ],
)
def test_a_jobs_gpus_are_found_where_minor_numbers_are_not_in_pci_order(tmp_path, text, indices):
    gpus = [
        Gpu(index=index, uuid=f"u{index}", minor=minor) for index, minor in enumerate([1, 2, 0])
    ]
    (tmp_path / "gres.conf").write_text(text)
    (tmp_path / "more.conf").write_text("AutoDetect=nvml")
    found = gres.job_gpus("0,1", gpus, tmp_path / "gres.conf", "n1")
    assert [gpu and gpu.index for gpu in found] == indices


def test_the_prolog_burns_the_card_with_the_jobs_minor_number(cluster, hook, driver, tmp_path):
    driver.add(device_minor=1).add(device_minor=0)
    submit(start(cluster, hook(n1=stub(driver)), tmp_path, "Prolog"), "n1", tmp_path)
    wait_until((tmp_path / "n1.job").exists, timeout_s=120)
    (burnt,) = (tmp_path / "n1/drills").iterdir()
    gpus = json.loads(burnt.read_text().splitlines()[0])["detected_gpus"]
    assert [gpu["uuid"] for gpu in gpus] == [driver.uuid(1)]
