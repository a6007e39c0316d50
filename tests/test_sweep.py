"""Sweeps, on a real Slurm cluster."""

import json
import os
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from cluster import HOOKS, Ended
from fleets import record
from gpu_fryer import hostlist
from running import needs, run, script, wait_until

pytestmark = needs("slurmctld", root=True)

ALL = ("--nodes", "n[1-3]")
BURN = ("--", 10, "--simulate", 2)
HEALTHY = {"n1": "healthy", "n2": "healthy", "n3": "healthy"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a sweep's $(folder) %j"


@pytest.fixture
def by_node(tmp_path):
    """A command that adds each node's own arguments to the burn's."""

    def make(**extra):
        cases = "".join(f'{node}) set -- "$@" {words};; ' for node, words in extra.items())
        body = f'case $SLURMD_NODENAME in {cases}esac; exec gpu-fryer "$@"'
        return "--command", script(tmp_path / "by-node", body)

    return make


@pytest.fixture
def replaying(tmp_path):
    """A command that hands in a record of real GPUs, which a simulation cannot give."""

    def make(before="", **records):
        for node in HEALTHY:
            (tmp_path / f"{node}.jsonl").write_bytes(records.get(node, record(node)))
        body = f"""
            printf '%s\\n' "$@" >{tmp_path}/$SLURMD_NODENAME.arguments
            {before}
            for word; do case $word in --record=*) to=${{word#*=}};; esac; done
            cp {tmp_path}/$SLURMD_NODENAME.jsonl "$to"
            exec gpu-fryer report "$to"
        """
        return "--command", script(tmp_path / "replay", body)

    return make


def under_load(out, node):
    path = out / f"records/{node}.1.jsonl"
    return path.exists() and b'"second":2' in path.read_bytes()


def test_a_clean_sweep(cluster, out, tmp_path):
    page = tmp_path / "fleet.html"
    done = cluster().sweep(out, *ALL, "--html", page, *BURN, GPU_FRYER_PROMETHEUS=f"{tmp_path}/m")
    assert (done.exit_code, done.statuses) == (0, HEALTHY)
    assert {"type": "sweep_progress", "finished": 0, "running": 3, "pending": 0} in done.lines
    assert done.lines[-1]["hostlists"]["healthy"] == "n[1-3]"
    assert all(row["job"]["exit_code"] == 0 and row["seconds"] == 10 for row in done.rows.values())
    assert "SIMULATED HEALTHY" in page.read_text()
    assert "fleet_verdict" in (tmp_path / "m").read_text()
    # It needs no Slurm to read, wherever the folder goes.
    again = run("report", out.rename(tmp_path / "moved"), env={"PATH": ""})
    assert again.returncode == 0 and "All GPUs seem healthy" in again.stdout


def test_a_faulty_a_pending_and_an_unknown_node_each_get_a_row(cluster, out, by_node):
    slurm = cluster()
    slurm.slurm("scontrol update NodeName=n3 State=DRAIN Reason='bad fan'")
    faulty = by_node(n2="--inject 1:bitflip")
    done = slurm.sweep(out, "--nodes", "n[1-4]", "--wait", 6, "--drain", *faulty, *BURN)
    assert done.exit_code == 1
    assert list(done.statuses.items()) == [
        *(("n2", "unhealthy"), ("n3", "inconclusive"), ("n4", "inconclusive"), ("n1", "healthy"))
    ]
    never = done.message("n3", "NeverStarted")
    assert all(part in never for part in ("CANCELLED", "wait limit", "drained (bad fan)"))
    assert done.rows["n3"]["job"]["reason"] and done.rows["n3"]["job"]["exit_code"] is None
    assert "no such node" in done.message("n4", "NeverStarted")
    assert ("n3", "CANCELLED") in slurm.jobs()
    assert slurm.drained() == {"n3": "bad fan"}, "a simulated fault drains nothing"


@pytest.mark.parametrize("how", ["cancel", "cancel with no launcher", "Ctrl-C"])
def test_cancelling_pending_running_and_finished_jobs(cluster, out, by_node, how):
    slurm = cluster()
    slurm.occupy("n3")
    command = by_node(n1="--nvml-lib-path /absent")
    launcher = slurm.launch("sweep", "--json", "--out", out, *ALL, *command, "--", "5m", *BURN[2:])
    wait_until(lambda: under_load(out, "n2") and ("n1", "FAILED") in slurm.jobs())
    if how == "Ctrl-C":
        launcher.send_signal(signal.SIGINT)
        told = done = Ended(launcher)
    else:
        if how != "cancel":
            launcher.kill()
            launcher.wait()
        told = Ended(slurm.launch("cancel", out, "--json"))
        assert told.exit_code == 0
        done = Ended(launcher if how == "cancel" else slurm.launch("report", out, "--json"))
    assert {"type": "cancelled", "running": ["n2"], "pending": ["n3"], "finished": ["n1"]} in (
        told.lines
    )
    assert slurm.jobs() == [("n1", "FAILED"), ("n2", "CANCELLED"), ("n3", "CANCELLED")]
    assert (done.exit_code, set(done.statuses.values())) == (3, {"inconclusive"})
    assert "NoDriver" in "".join(done.rows["n1"]["last_lines"])
    assert "SIGTERM" in done.message("n2", "Interrupted")
    assert "CANCELLED" in done.message("n2", "JobUnfinished")
    assert "CANCELLED" in done.message("n3", "NeverStarted")
    assert slurm.launch("cancel", out).communicate() == ("Already finished: n[1-3]\n", "")


def test_a_killed_job_is_inconclusive_and_can_be_rerun_alone(cluster, out):
    slurm = cluster()
    launcher = slurm.launch("sweep", "--json", "--out", out, "--partition", "main", *BURN)
    wait_until(lambda: under_load(out, "n2"))
    for process in slurm.processes():
        with suppress(psutil.Error):
            if f"--record={out}/records/n2.1.jsonl" in process.cmdline():
                process.kill()
    done = Ended(launcher)
    assert (done.exit_code, done.statuses) == (3, {"n1": "healthy", "n2": "inconclusive"})
    row = done.rows["n2"]
    assert (row["job"]["state"], row["job"]["signal"]) == ("FAILED", "SIGKILL")
    assert "OOM" not in done.message("n2", "JobUnfinished")
    assert "of 10 s" in done.message("n2", "CutOff") and len(row["gpus"]) == 2
    assert "Gflops/s" in row["last_lines"][-1]

    assert slurm.sweep(out).statuses == done.statuses
    assert slurm.sweep(out, "--rerun").exit_code == 0
    assert [node for node, _ in slurm.jobs()] == ["n1", "n2", "n2"]
    assert (out / "records/n2.1.jsonl").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_launcher_picks_up_the_same_jobs(cluster, out, number):
    slurm = cluster()
    launcher = slurm.launch("sweep", "--out", out, *ALL, *BURN)
    wait_until(lambda: len(slurm.jobs()) == 3)
    assert "another launcher" in slurm.sweep(out).stderr
    launcher.send_signal(number)
    launcher.communicate()
    # As if it had died between a submission and its note of that.
    state = json.loads((out / "sweep.json").read_text())
    state["jobs"][0] = {"node": "n1"}
    (out / "sweep.json").write_text(json.dumps(state))

    assert "other burn arguments" in slurm.sweep(out, *ALL, "--", 20).stderr
    assert "a sweep of n[1-3]" in slurm.sweep(out, "--nodes", "n1").stderr
    done = slurm.sweep(out, *ALL, *BURN)
    assert (done.exit_code, done.statuses, len(slurm.jobs())) == (0, HEALTHY, 3)


def test_jobs_that_slurm_has_forgotten_are_judged_by_their_records(cluster, out, replaying):
    slurm = cluster()
    slurm.sweep(out, *ALL, *replaying(n2=record("n2", wrong=True)))
    (out / "records/n3.1.jsonl").write_bytes(record("n3")[:-3000])
    state = json.loads((out / "sweep.json").read_text())
    state["name"] = "no-longer-listed"
    state["jobs"] = [
        {"node": "n1"},
        *({"node": n, "id": "99", "state": "PENDING"} for n in ("n2", "n3")),
    ]
    (out / "sweep.json").write_text(json.dumps(state))
    done = slurm.sweep(out)
    assert done.statuses == {"n1": "healthy", "n2": "unhealthy", "n3": "inconclusive"}
    assert "FORGOTTEN" in done.message("n3", "JobUnfinished") and len(slurm.jobs()) == 3


def test_drain_takes_only_unhealthy_nodes_and_only_when_asked(cluster, out, replaying):
    slurm = cluster()
    crash = '[ $SLURMD_NODENAME != n3 ] || { echo "it crashed"; exit 137; }'
    done = slurm.sweep(out, *ALL, *replaying(crash, n2=record("n2", wrong=True)))
    assert done.statuses == {"n1": "healthy", "n2": "unhealthy", "n3": "inconclusive"}
    assert "exit code 137; it left no record" in done.message("n3", "JobUnfinished")
    assert done.rows["n3"]["last_lines"] == ["it crashed"]
    assert slurm.drained() == {}

    slurm.sweep(out, "--drain")
    assert list(slurm.drained()) == ["n2"]
    assert slurm.drained()["n2"].startswith("gpu-fryer: GPU 0 WrongResult: 1 wrong matmul")
    # No job starts there now, and that must not make its fault go away.
    again = slurm.sweep(out, "--rerun", "--wait", 3)
    assert again.exit_code == 1 and "WrongResult" in again.message("n2", "FailedEarlier")
    slurm.slurm("scontrol update NodeName=n2 State=RESUME")
    weak = slurm.sweep(out, "--rerun", "--wait", 60, *replaying(n2=record("n2", day=2)))
    assert weak.statuses == HEALTHY | {"n2": "unhealthy"}
    soak = replaying(n2=record("n2", day=3, seconds=600))
    assert slurm.sweep(out, "--rerun", *soak).statuses == HEALTHY


def test_the_cap_holds_and_a_busy_node_gives_up_its_place(cluster, out, replaying, tmp_path):
    slurm, marks = cluster(), tmp_path / "marks"
    busy = [slurm.occupy(node) for node in ("n1", "n2")]
    command = replaying(f"echo start >>{marks}; sleep 1; echo end >>{marks}")
    launcher = slurm.launch("sweep", "--json", "--out", out, *ALL, "--max-nodes", 1, *command)
    wait_until(lambda: slurm.jobs() == [("n3", "COMPLETED"), ("n1", "PENDING")])
    slurm.slurm(f"scancel {busy[1]}")
    wait_until(lambda: ("n2", "COMPLETED") in slurm.jobs())
    slurm.slurm(f"scancel {busy[0]}")
    assert Ended(launcher).statuses == HEALTHY
    assert marks.read_text().split() == ["start", "end"] * 3


def test_a_saved_list_and_odd_arguments_arrive_as_they_were_meant(
    cluster, out, replaying, tmp_path
):
    (nodes := tmp_path / "nodes").write_bytes(
        b"\xef\xbb\xbf# rack 1\r\nN1, n2.example\r\n\r\nn[1-3]\r\n"
    )
    odd = f"$(touch {tmp_path}/run) `false` ' \" ; *\n#SBATCH --hold"
    slurm = cluster()
    done = slurm.sweep(
        *(out, "--nodes-file", nodes, "--sbatch-option", "--comment 'a b'", "--time", 7),
        *(*replaying(), "--", "--state-dir", odd),
        SQUEUE_PARTITION="spare",
    )
    assert done.statuses == HEALTHY and not (tmp_path / "run").exists()
    arguments = f"--expect-gpus=2\n--record={out}/records/n1.1.jsonl\n--state-dir\n{odd}\n"
    seed = json.loads((out / "sweep.json").read_text())["request"]["seed"]
    assert (tmp_path / "n1.arguments").read_text() == f"{arguments}--seed={seed}\n"
    job = slurm.slurm("scontrol show job 1")
    wanted = ("Comment=a b", "TimeLimit=00:07:00", "OverSubscribe=NO", "Requeue=0", "gpu:2")
    assert [part for part in wanted if part not in job] == []


def test_a_description_reaches_the_nodes_as_it_was_at_the_start(cluster, out):
    slurm = cluster()
    (file := slurm.folder / "node.toml").write_text("gpu_count = 64")
    done = slurm.sweep(out, "--nodes=n1", *BURN, "--expect", "node.toml")
    assert done.statuses == {"n1": "unhealthy"}
    file.unlink()
    assert slurm.sweep(out, "--rerun").statuses == {"n1": "unhealthy"}
    assert "and 64 is expected" in (out / "records/n1.2.jsonl").read_text()


def test_an_image_is_run_through_srun(cluster, out, tmp_path):
    """pyxis is not packaged, so its options are noted and then left out."""
    real = shutil.which("srun")
    script(
        tmp_path / "bin/srun",
        f'printf "%s\\n" "$1" "$2" "$3" >{tmp_path}/seen; shift 3; exec {real} "$@"',
    )
    slurm, path = cluster(), f"{tmp_path}/bin:{os.environ['PATH']}"
    words = [out, "--nodes=n1", "--image", "a b.sqsh", "--srun-option=--container-readonly"]
    words += ["--srun-option", "--container-mounts /data:/data:ro", *BURN, "--state-dir", "state"]
    assert "working directory" in slurm.sweep(*words, PATH=path).stderr
    (slurm.folder / "a b.sqsh").touch()
    assert slurm.sweep(*words, PATH=path).statuses == {"n1": "healthy"}
    state = slurm.folder / "state"
    assert (tmp_path / "seen").read_text().splitlines() == [
        f"--container-image={slurm.folder}/a b.sqsh",
        f"--container-mounts=/data:/data:ro,{out}/records:{out}/records,{state}:{state}",
        "--container-readonly",
    ]
    assert (state / "simulated-gpus").is_dir()


def test_what_sbatch_refuses_is_a_row_and_what_may_pass_is_tried_again(
    cluster, out, replaying, tmp_path
):
    slurm, once = cluster(), tmp_path / "once"
    done = slurm.sweep(out, *ALL, "--reservation", "absent", *replaying())
    assert done.exit_code == 3 and "reservation is invalid" in done.message("n1", "NeverStarted")
    # The first submission gets through, and its answer does not.
    body = f"""
        [ -e {once} ] && exec {shutil.which("sbatch")} "$@"
        {shutil.which("sbatch")} "$@" >{once}; echo "Socket timed out" >&2; exit 1
    """
    script(tmp_path / "bin/sbatch", body)
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    assert slurm.sweep(out, "--rerun", "--reservation=", PATH=path).statuses == HEALTHY
    assert len(slurm.jobs()) == 3


def test_a_wrong_command_submits_nothing(cluster, out):
    slurm = cluster()
    for arguments, cause in [
        ((), "name the nodes"),
        (("--nodes", "x[1-9]"), "none of these"),
        (("--nodes", "n1;$(id)"), "not a node name"),
        (("--partition", "absent"), "no partition"),
        ((*ALL, "--", 5), "at least 10"),
        ((*ALL, "--time", "0:30"), "would end the burn"),
        ((*ALL, "--time", "10m"), "Slurm's form"),
        ((*ALL, "--", "--drain"), "go before --"),
        ((*ALL, "--", "--record", "x"), "for the sweep itself"),
        ((*ALL, "--sbatch-option=--array=1-9"), "for the sweep itself"),
    ]:
        done = slurm.sweep(out, *arguments)
        assert done.exit_code == 2 and cause in done.stderr, done.stderr
    assert not out.exists() and not slurm.jobs()
    assert "not a sweep's directory" in run("cancel", out).stderr
    assert "not on the PATH" in run("sweep", *ALL, "--out", out, env={"PATH": ""}).stderr


def test_host_lists_mean_what_they_mean_to_slurm(cluster):
    slurm = cluster()
    for text in ("gpu[01-12,20]", "a[8-11],b7,c", "r[1-2]n[009-011]", "x[098-101],x[98-99]"):
        names = hostlist.expand(text)
        assert names == slurm.slurm(f"scontrol show hostnames {text}").split()
        folded = slurm.slurm(f"scontrol show hostnames {hostlist.fold(names)}")
        assert sorted(folded.split()) == sorted(names)


def test_acceptance_admits_only_the_nodes_that_pass(cluster, out, replaying, tmp_path):
    slurm = cluster()
    slurm.slurm("scontrol update NodeName=n[1-3] State=DRAIN Reason=new")
    slurm.slurm(f"sbatch -w n2 --wrap 'touch {tmp_path}/user'")
    command = replaying("[ $SLURMD_NODENAME != n3 ] || exit 3", n2=record("n2", wrong=True))
    accept = slurm.start([HOOKS / "accept", "n[1-3]", out, *command])
    output, errors = accept.communicate(timeout=120)
    assert "\nn1: in service\nn2: drained (gpu-fryer: GPU 0 WrongResult" in output
    assert accept.returncode == 1, errors
    drained = slurm.drained()
    assert list(drained) == ["n2", "n3"] and not (tmp_path / "user").exists()
    assert "WrongResult" in drained["n2"] and drained["n3"] == "new"
    assert "No reservations" in slurm.slurm("scontrol show reservations")

    for nodes, arguments, exit_code in [
        ("n[1-3]", ["--", "--simulat"], 2),
        ("n[3-4]", [], 2),
        ("n3", BURN, 0),
    ]:
        again = slurm.start([HOOKS / "accept", nodes, tmp_path / "other", *arguments])
        assert again.wait() == exit_code and slurm.drained() == drained


def test_acceptance_goes_on_after_it_was_killed(cluster, out, replaying, tmp_path):
    slurm = cluster()
    slurm.slurm("scontrol update NodeName=n[1-2] State=DRAIN Reason=new")
    gate = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; [ $SLURMD_NODENAME = n1 ] || exit 3"
    line = [HOOKS / "accept", "n[1-2]", out, *replaying(gate)]
    accept = psutil.Process(slurm.start(line).pid)
    wait_until(lambda: len(slurm.jobs()) == 2)
    for process in (accept, *accept.children()):
        process.kill()
    (tmp_path / "go").touch()
    assert slurm.start([HOOKS / "accept", "n[1-2]", tmp_path / "other"]).wait() == 2
    assert slurm.start(line).wait() == 3 and slurm.drained() == {"n2": "new"}
    assert "No reservations" in slurm.slurm("scontrol show reservations")


def test_a_job_that_was_renamed_is_still_followed_and_cancelled(cluster, out, replaying):
    slurm = cluster()
    launcher = slurm.launch("sweep", "--out", out, "--nodes", "n1", *replaying("sleep 600"))
    wait_until(lambda: '"RUNNING"' in "".join(p.read_text() for p in out.glob("*.json")))
    launcher.kill()
    slurm.slurm("scontrol update JobId=1 JobName='by|a|plugin'")
    assert slurm.launch("cancel", out).communicate()[0] == "Cancelled while running: n1\n"
    assert slurm.slurm("squeue -h") == ""


def test_a_later_launchers_environment_does_not_change_the_burn(cluster, out, replaying, tmp_path):
    slurm, command = cluster(), replaying(f"env | grep ^GPU_FRYER_ >>{tmp_path}/seen; exit 3")
    slurm.sweep(out, "--nodes", "n1", *command, GPU_FRYER_CHECKS="burn, memory")
    slurm.sweep(out, "--rerun", GPU_FRYER_SIMULATE="2")
    assert (tmp_path / "seen").read_text() == "GPU_FRYER_CHECKS=burn, memory\n" * 2


@pytest.mark.parametrize("buffering", [[], ["--unbuffered"]])
def test_what_srun_labels_and_cuts_into_pieces_is_read(cluster, tmp_path, buffering):
    (tmp_path / "n1").write_bytes(record("n1", gpus=8))
    (tmp_path / "n2").write_bytes(record("n2", gpus=8, wrong=True))
    line = ["srun", "-N2", "--label", *buffering, "sh", "-c", f"cat {tmp_path}/$SLURMD_NODENAME"]
    log = cluster().start(line).communicate()[0]
    *rows, _, fleet = map(json.loads, run("report", "-", "--json", input=log).stdout.splitlines())
    assert fleet["hostlists"] == {"unhealthy": "n2", "inconclusive": "", "healthy": "n1"}
    assert [finding["code"] for finding in rows[0]["findings"]] == ["WrongResult"]
