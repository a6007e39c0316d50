"""The fleet view, of records gathered in every way."""

import gzip
import io
import itertools
import json
import random
import shutil
import signal
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleets import events, record
from gpu_fryer import hostlist
from gpu_fryer.fleet import files
from gpu_fryer.fleet.rows import NodeRow, row_of
from gpu_fryer.fleet.superseding import not_superseded
from gpu_fryer.fleet.view import view
from gpu_fryer.records.codes import Code
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.sweep import submission
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.sweep_state import Job, Request, State
from running import command, needs, run, script, wait_until
from streams import fold
from test_reports import Page


def row(node, **more):
    return row_of(fold(events(node, **more)), node, None)


def flagged(rows):
    return {(r.node, f.code.value) for r in view(rows).rows for f in r.findings}


def report(*arguments, **options):
    done = run("report", "--json", *arguments, **options)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert lines[-1]["type"] == "fleet" and not done.stderr
    assert done.returncode == ["healthy", "unhealthy", "", "inconclusive"].index(
        lines[-1]["status"]
    )
    return [line for line in lines if line["type"] == "node"], lines[-1]


def statuses(*arguments, **options):
    return [(each["node"], each["status"]) for each in report(*arguments, **options)[0]]


def fill(folder, **contents):
    for name, data in contents.items():
        (folder / name.replace("_", ".")).write_bytes(data)
    return folder


NORMAL = [row(f"n{number}", tflops=680 + number) for number in range(6)]


@pytest.mark.parametrize(
    ("odd", "codes"),
    [
        ({}, set()),
        ({"tflops": 660}, set()),
        ({"tflops": 635}, {"SlowerThanFleet"}),
        ({"tflops": 590}, {"SlowNode"}),
        ({"tflops": 590, "run": {"tflops_tolerance": 20}}, {"SlowerThanFleet"}),
        ({"tflops": 760}, set()),
        ({"tflops": 590, "run": {"simulated": True}}, set()),
        ({"tflops": 590, "power_limit_w": 500}, {"PowerLimitLowered", "OddPowerLimit"}),
        ({"tflops": 590, "shared": True}, {"GpuShared"}),
        ({"temp_celsius": 72}, set()),
        ({"temp_celsius": 80}, {"HotterThanFleet"}),
        ({"driver": "535.1", "vbios": "95"}, {"OddDriver", "OddVbios"}),
    ],
)
def test_what_no_node_can_see_alone(odd, codes):
    assert flagged([*NORMAL, row("odd", **odd)]) == {("odd", code) for code in codes}


def test_a_large_minority_is_flagged_and_an_even_split_is_not():
    slow = [row(f"slow{number}", tflops=580) for number in range(5)]
    assert flagged(NORMAL + slow) == {(each.node, "SlowNode") for each in slow}
    assert flagged(NORMAL + [row(f"m{number}", driver="590") for number in range(6)]) == set()
    assert flagged([NORMAL[0], slow[0]]) == set()


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_fleet_of_ten_thousand_gpus_raises_no_alarm(gpus, seed):
    chance, template, rows = random.Random(seed), row("n", gpus=gpus), []
    for number in range(10_000 // gpus):
        rows.append(each := msgspec.structs.replace(template, node=f"n{number}", gpus=[]))
        speed, celsius = chance.gauss(682, 8), chance.gauss(62, 4)
        for gpu in template.gpus:
            figures = {
                "bf16_tflops": chance.gauss(speed, 10),
                "temp_celsius": round(chance.gauss(celsius, 4)),
                "memory_gbps": chance.gauss(3000, 10),
                "host_link_gbps": chance.choice([55, 55, 55, 48]),
            }
            each.gpus.append(msgspec.structs.replace(gpu, figures=figures))
    assert flagged(rows) == set()
    for gpu in rows[7].gpus:
        gpu.figures["bf16_tflops"] = 570
    assert flagged(rows) == {("n7", "SlowNode")}


@needs("promtool")
def test_every_format_puts_the_worst_first_and_keeps_names_as_text(tmp_path):
    hostile = "<script>\x1b[2J"
    folder = tmp_path / "records"
    folder.mkdir()
    fill(folder, **{f"n{n}_jsonl": record(f"n{n}", wrong=n in (9, 10, 11)) for n in range(1, 21)})
    fill(folder, cut_jsonl=record("cut")[:-2000], x_jsonl=record(hostile, driver=hostile))
    page, metrics = folder / "fleet.html", folder / "fleet.prom"
    done = run("report", folder, "--html", page, "--prometheus", metrics)
    assert done.returncode == 1 and "\x1b" not in done.stdout
    lines = done.stdout.splitlines()
    assert lines[0].startswith("UNHEALTHY: 22 node(s) with 44 GPU(s): 3 unhealthy, 1 inconclusive")
    assert [line.split()[0][:3] for line in lines[3:9]] == ["n9", "n10", "n11", "cut", "<sc", "n1"]
    assert lines[-2:] == ["  unhealthy: n[9-11]", "  inconclusive: cut"]
    assert "script" not in Page(page).tags and "n[9-11]" in page.read_text()
    subprocess.run(["promtool", "check", "metrics"], input=metrics.read_bytes(), check=True)
    assert (
        'fleet_node_verdict{drill="false",node="n9",status="unhealthy"} 1.0' in metrics.read_text()
    )
    rows, summary = report(folder)
    assert len(rows) == 22 and summary["passed_over"] == [str(page), str(metrics)]


@pytest.mark.parametrize("label", ["{}: ", "[pod/gpu-fryer-{}/gpu-fryer] 2027-01-02T03:04:05Z "])
def test_a_log_that_many_nodes_wrote_at_once(label):
    spoken = {
        "n1": b"Warning: a banner\n" + record("n1"),
        "n2": record("n2", wrong=True),
        "n3": record("n3")[:-2000] + b"\nKilled\n",
        "n4": b"bash: gpu-fryer: command not found\n",
    }
    columns = [
        [label.format(node) + line + "\r\n" for line in data.decode().splitlines()]
        for node, data in spoken.items()
    ]
    log = "error: not a node\n" + "".join(
        map("".join, itertools.zip_longest(*columns, fillvalue=""))
    )
    rows, summary = report("-", input=log)
    assert summary["nodes"] == {"unhealthy": 1, "inconclusive": 2, "healthy": 1}
    assert (rows[0]["node"], rows[-1]["node"]) == ("n2", "n1")
    last = {each["last_lines"][-1].split()[-1] for each in rows[1:3]}
    assert last == {"Killed", "found"}


def test_records_that_were_joined():
    log = record("n1")[:-500] + record("n2") + record("n3", wrong=True)
    assert statuses("-", input=log.decode()) == [
        *(("n3", "unhealthy"), ("n1", "inconclusive"), ("n2", "healthy"))
    ]


def test_a_log_with_no_record_is_a_row_with_its_last_lines(tmp_path):
    fill(tmp_path, n1_jsonl=record("n1"), n1_log=b"its text\n", nodes_txt=b"n1\n", n3_jsonl=b"")
    fill(tmp_path, n2_log=b"x\n" * 9000 + b"exec format error\n")
    fill(tmp_path, n4_jsonl=record("n4").replace(b'"schema":1', b'"schema":2'))
    rows, summary = report(tmp_path, "--nodes", "N1,n5")
    assert summary["hostlists"] == {"unhealthy": "", "inconclusive": "n[2-5]", "healthy": "n1"}
    assert rows[0]["last_lines"] == [*"xxxx", "exec format error"]
    assert "upgrade" in rows[2]["findings"][0]["message"]


def test_nothing_is_no_pass(tmp_path):
    assert run("report", tmp_path).returncode == 2
    assert statuses(fill(tmp_path, a_jsonl=record("a", gpus=0))) == [("a", "inconclusive")]


SOAK = {"day": 2, "seconds": 600}
HOT = {"throttled_s": {"SW_THERMAL_SLOWDOWN": 1}}
BOTH = ["unhealthy", "healthy"]


def left_of(*runs):
    """Of runs whose files were written in this order."""
    rows = [each if isinstance(each, NodeRow) else row("n", **each) for each in runs]
    for place, each in enumerate(rows):
        each.precedence.written = (place, 0)
    (left,) = {
        tuple(r.status for r in view([*not_superseded(o)]).rows)
        for o in itertools.permutations(rows)
    }
    return list(left)


@pytest.mark.parametrize(
    ("runs", "left"),
    [
        ([{"wrong": True}, SOAK], ["healthy"]),
        ([HOT, {"day": 2, "seconds": 20}], ["healthy"]),
        ([{}, {"day": 2, "wrong": True}], ["unhealthy"]),
        ([{}, {}], ["healthy"]),
        ([{"wrong": True}, {"gpus": 1}], BOTH),
        ([{"wrong": True}, {"day": 2, "seconds": 599}], BOTH),
        ([HOT, SOAK | {"run": {"tolerate_software_throttling": True}}], BOTH),
        ([{"wrong": True}, SOAK | {"gpus": 1}], BOTH),
        ([{"wrong": True}, SOAK | {"cards": "other"}], BOTH),
        ([{"wrong": True}, SOAK | {"run": {"simulated": True}}], BOTH),
        ([{"wrong": True}, SOAK | {"sensors_answered": False}], ["unhealthy", "inconclusive"]),
        ([{"gpus": 0}, SOAK], ["inconclusive", "healthy"]),
        (
            [{"gpus": 0, "run": {"slurm_node": "n"}}, SOAK | {"run": {"slurm_node": "n"}}],
            ["healthy"],
        ),
        (
            [
                {"wrong": True, "run": {"slurm_node": "n"}},
                SOAK | {"cards": "new", "run": {"slurm_node": "n"}},
            ],
            ["healthy"],
        ),
        ([SOAK, {"wrong": True}], BOTH),  # its clock was behind
        ([{"wrong": True}, {"wrong": True, "day": 2}, SOAK | {"day": 3}], ["unhealthy", *BOTH]),
    ],
)
def test_a_later_run_stands_for_an_earlier_one_only_if_it_settles_as_much(runs, left):
    assert left_of(*runs) == left


@pytest.mark.parametrize(("burns", "left"), [((4, 5), ["healthy"]), ((5, 4), BOTH)])
def test_the_state_folders_count_orders_runs_and_vouches_for_a_clear(burns, left):
    run = {"state_dir": "/state"}
    rows = (
        row("n", wrong=True, run=run),
        row("n", run=run, **SOAK | {"seconds": 600 if burns[1] == 4 else 10}),
    )
    for each, count in zip(rows, burns, strict=True):
        each.precedence.burns = (("first", count),) * 2
    assert left_of(*rows) == left
    rows[1].precedence.burns = (("after the state was lost", 9),) * 2
    assert left_of(*rows) == (["healthy"] if rows[1].seconds == 600 else BOTH)


def test_missing_gpus_are_not_settled_by_a_run_that_did_not_count_them():
    lacking = row("n", run={"expect_gpus": 3}).find(Code.MISSING_GPUS, "2 of 3")
    assert left_of(lacking, SOAK) == BOTH
    assert left_of(lacking, SOAK | {"gpus": 3}) == ["healthy"]


def tar_of(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("n2.jsonl")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


TEXT = b"Some GPUs are not healthy. Reasons:\n  - GPU 0 - WrongResult\n"


@pytest.mark.parametrize(
    ("name", "data", "status", "cause"),
    [
        ("n2.jsonl.gz", gzip.compress(record("n2", wrong=True)), "unhealthy", "wrong matmul"),
        ("n2.gz", gzip.compress(record("n2"))[:-30], "inconclusive", "damaged gzip"),
        ("n2.tar.gz", gzip.compress(tar_of(record("n2"))), "inconclusive", "archive"),
        ("results.zst", b"(\xb5/\xfd" + bytes(range(1, 200)), "inconclusive", "not a gpu-fryer"),
        ("n2.txt", record("n2").decode().encode("utf-16"), "inconclusive", "UTF-16"),
        ("bad node", TEXT, "inconclusive", "not a gpu-fryer record"),
        ("n2.md", TEXT, "inconclusive", "not a gpu-fryer record"),
        ("n1.txt", TEXT, "inconclusive", "not a gpu-fryer record"),
        ("n1.log", b"ssh: Connection refused\n", "inconclusive", "not a gpu-fryer record"),
        ("n1.html", b'<h1 class="unhealthy">UNHEALTHY: GPU 0', "inconclusive", "not a gpu-fryer"),
        ("gpus/n2.json", record("n2").decode().encode("utf-16"), "inconclusive", "UTF-16"),
        ("hosts", b"n1\nn2\n", "inconclusive", "not a gpu-fryer record"),
        (
            "n2.jsonl",
            record("n2").replace(b'"seconds":1,', b'"seconds":1e308,'),
            "inconclusive",
            "",
        ),
        ("old/sweep.json", b"{", "inconclusive", "sweep.json cannot be read"),
        ("n2.jsonl", None, "inconclusive", "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whatever_could_be_a_nodes_result_gets_a_row(tmp_path, name, data, status, cause):
    fill(tmp_path, n1_jsonl=record("n1"), README_md=b"Rack 9", nodes=b"N1\r\n")
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(data) if data else path.symlink_to("nowhere")
    (odd, good), summary = report(tmp_path)
    assert (odd["status"], good["status"]) == (status, "healthy")
    assert cause in odd["findings"][0]["message"] and len(summary["passed_over"]) == 2


def test_a_linked_folder_is_read_once_and_the_views_own_output_is_no_node(tmp_path):
    (folder := tmp_path / "a").mkdir()
    fill(tmp_path, n2_jsonl=record("n2"))
    (folder / "up").symlink_to(tmp_path)
    for flags in ([], ["--json"], []):
        with (folder / f"view{len(flags)}").open("w") as out:
            assert subprocess.call(command("report", folder, *flags), stdout=out) == 0


def test_a_node_with_only_status_output_was_not_tested(tmp_path):
    look = run("status", "--json", "--simulate", 1, "--hostname", "n2").stdout.encode()
    rows, _ = report(fill(tmp_path, n1_jsonl=record("n1"), n2_json=look))
    assert [finding["code"] for finding in rows[0]["findings"]] == ["NoBurn"]


@pytest.mark.parametrize(("run", "codes"), [({}, {"FewerGpus"}), ({"expect_gpus": 1}, set())])
def test_a_node_with_fewer_gpus_than_its_like_does_not_pass(run, codes):
    for others in (NORMAL, NORMAL[:1]):
        assert flagged([*others, row("odd", gpus=1, run=run)]) == {("odd", code) for code in codes}


@pytest.mark.parametrize(
    ("line", "nodes"),
    [
        ("clush: gpu[02-03] (2): exited with exit code 255", ["gpu02", "gpu03"]),
        ("clush: far: command timeout", ["far"]),
        ("gpu02 | UNREACHABLE! => {", ["gpu02"]),
        ("\x1b[1;31mgpu02 | UNREACHABLE! => {", ["gpu02"]),
        ("ssh: connect to host gpu02 port 22: No route to host", ["gpu02"]),
        ("10.0.0.7 | FAILED | rc=127 >>", ["10.0.0.7"]),
        ('fatal: [gpu02.example.org]: UNREACHABLE! => {"changed": false}', ["gpu02.example.org"]),
        ("[2] 10:00:01 [FAILURE] gpu02 Exited with error code 255", ["gpu02"]),
        ("ssh: connect to host gpu02 port 22: Connection refused", ["gpu02"]),
        ("Some GPUs are not healthy. Reasons:", ["all"]),
        ("gpu01 | CHANGED | rc=0 >>", []),
        ("gpu01 : ok=1 unreachable=0 failed=0", []),
        ("WARNING: Failed to detect NVIDIA driver version: timeout", []),
        ("MASTER_ADDR=gpu02", []),
    ],
)
@pytest.mark.parametrize("label", ["", "gpu01: "])
def test_a_node_that_a_launcher_names_as_failed_gets_a_row(tmp_path, line, nodes, label):
    good = labelled(label, record("gpu01"))
    for log in (f"{line}\n{good}", f"{good}{line}\n"):
        (path := tmp_path / "all.log").write_text(log)
        rows = files.read(path).rows
        assert sorted(each.node for each in rows if each.status != "healthy") == nodes


def test_a_long_log_takes_no_memory(tmp_path):
    with (path := tmp_path / "n1.log").open("wb") as file:
        file.write(record("n1")[:-2000] + b"\n")
        file.writelines(b"noise%d: " % number + b"x" * 400 + b"\n" for number in range(50_000))
    tracemalloc.start()
    (found,) = files.read(path).rows
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.last_lines[-1].startswith("noise49999") and peak_bytes < 1 << 20


names = st.lists(st.from_regex(r"[ab][ab0-9.-]{0,2}[0-9]{0,3}", fullmatch=True), min_size=1)


@given(names, st.sampled_from([",", " ", ", ", "\r\n", "\n\n", " # a, b\n", "\t", ";"]))
def test_host_lists_round_trip_however_they_are_saved(nodes, between):
    assert hostlist.expand(between.join(nodes + nodes) + between) == list(dict.fromkeys(nodes))
    assert sorted(hostlist.expand(hostlist.fold(nodes))) == sorted(set(nodes))


@pytest.mark.parametrize(
    "text", ["", "# n1", "n[", "n[3-1]", "n[a]", "-n", "../n", "n[1-999999999]", "a[1-999]b[1-999]"]
)
def test_a_wrong_host_list_is_refused(text):
    with pytest.raises(ValueError):
        hostlist.expand(text)


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("(null)", 0),
        ("gpu:8", 8),
        ("gpu:a100:4(S:0,2),gpu:2080:2(S:1),shard:gpu:64", 6),
        ("mps:9", 0),
    ],
)
def test_a_nodes_gpus_are_counted(gres, count):
    assert slurm.Node("n", [], gres, "idle", "none").gpus == count


def test_exit_statuses_are_read_as_each_release_of_slurm_prints_them():
    assert list(map(slurm._wait_status, ["768", "3:0", "9", "0:9", ""])) == [768, 768, 9, 9, 0]


def test_a_sweep_of_format_version_1_opens(tmp_path):
    """The file must never be made anew."""
    shutil.copy(Path(__file__).with_name("data") / "sweep-v1.json", tmp_path / "sweep.json")
    (tmp_path / "records").mkdir()
    fill(tmp_path / "records", n1_1_jsonl=record("n1", wrong=True))
    rows, summary = report(tmp_path)
    assert summary["hostlists"] == {"unhealthy": "n1", "inconclusive": "N4,n[2-3]", "healthy": ""}
    assert "drained (fan broken)" in rows[-1]["findings"][0]["message"]


def labelled(label, data):
    return "".join(f"{label}{line}\n" for line in data.decode().splitlines())


@pytest.mark.parametrize(
    ("rest", "node"),
    [
        (labelled("other: ", record("x", wrong=True).split(b"\n", 1)[1]), "other"),
        (labelled("g2: ", record("localhost", wrong=True)), "g2"),
        ("pdsh@login: far: connect: timed out\n", "far"),
        ("srun: error: far: task 1: Killed\nsrun: error: g1: task 0: Exited\n", "far"),
        ("srun: error: Node failure on far\n", "far"),
    ],
    ids=["no start", "the same host name", "pdsh", "srun's task", "srun's node"],
)
def test_a_good_node_in_the_same_log_hides_no_other(rest, node):
    (other, status), good = statuses("-", input=labelled("g1: ", record("localhost", day=2)) + rest)
    assert (other, good) == (node, ("g1", "healthy")) and status != "healthy"


def test_runs_that_are_mixed_without_labels_accuse_nobody():
    pairs = zip(record("a", wrong=True).splitlines(), record("b").splitlines(), strict=False)
    done = run("report", "-", input=labelled("", b"\n".join(map(b"\n".join, pairs))))
    assert done.returncode == 2 and "--label" in done.stderr


def test_a_run_clears_no_fault_in_another_precision():
    (old := row("n", wrong=True)).precedence.needed.tested = ["burn", "fp8"]
    assert left_of(old, SOAK) == BOTH


def test_no_output_replaces_a_record(tmp_path):
    fill(tmp_path, a_jsonl=record("a", wrong=True), b_jsonl=record("b"), c_log_gz=b"\x1f\x8b")
    done = run("report", "--html", tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    assert done.returncode == 2 and "holds a record" in done.stderr
    assert [s for _, s in statuses(tmp_path, "--nodes", "B.example.org")] == [
        *("unhealthy", "inconclusive", "healthy")
    ]


def test_a_sweep_can_be_interrupted_while_slurm_keeps_it_waiting(tmp_path):
    script(tmp_path / "sinfo", f"touch {tmp_path}/asked; exec sleep 100")
    with subprocess.Popen(
        command("sweep", "--nodes=n1", "--out", tmp_path / "out"),
        env={"PATH": f"{tmp_path}:/usr/bin:/bin"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as launcher:
        wait_until((tmp_path / "asked").exists)
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(30) == 3


@pytest.mark.parametrize(("visible", "expects"), [("0,1", True), ("0,MIG-a,MIG-b", False)])
def test_gres_that_are_mig_slices_are_not_expected_as_cards(tmp_path, visible, expects):
    request = Request(burn=[], duration_s=10, command="echo")
    folder = SweepDirectory(tmp_path, State(name="s", user=0, request=request, jobs=[]))
    text = submission.script(folder, Job(node="n"), slurm.Node("n", [], "gpu:2", "idle", "none"))
    words = subprocess.check_output(["/bin/sh", "-c", text], env={"CUDA_VISIBLE_DEVICES": visible})
    assert (b"--expect-gpus=2" in words.split()) == expects


def test_a_look_with_no_load_does_not_stand_for_a_burn_that_was_skipped():
    skipped, look = row("n").find(Code.NODE_BUSY, "it was skipped"), row("n", day=2)
    assert list(not_superseded([skipped, look])) == [look]
    look.duration_s, look.tested = 0, ["driver"]
    assert list(not_superseded([skipped, look])) == [look, skipped]
