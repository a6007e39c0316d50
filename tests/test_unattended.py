"""Runs from cron: staying quiet, skipping a busy node, history, and pruning."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from fleets import events, record
from gpu_fryer.evidence.run import Measured
from gpu_fryer.records.events import Shape, Workload
from gpu_fryer.state import record_files
from gpu_fryer.state.history import MAX_POINTS, History, HistoryEntry, baselines
from gpu_fryer.state.store import Store
from running import run

ROOT = Path(__file__).parents[1]


@pytest.fixture(params=["gpu-fryer.cron", "gpu-fryer.service"])
def sweep(request, driver, tmp_path):
    """The shipped command, shortened, on the stub's GPUs."""
    text = (ROOT / "container" / request.param).read_text()
    words = re.search("/usr/local/bin/gpu-fryer (.*)", text)[1].split()
    words += ["--prometheus", tmp_path / "gpu.prom"]
    return lambda: run(*words, *driver.flags, env=os.environ | {"GPU_FRYER_DURATION": "10"})


def test_a_sweep_is_silent_on_a_healthy_node_and_leaves_a_busy_one_alone(sweep, driver, tmp_path):
    driver.add(2, limit_mw=600000)
    done = sweep()
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    metrics, history = (tmp_path / "gpu.prom").read_text(), run("history", "--simulated").stdout

    driver.set(1, processes=1)
    done = sweep()
    assert (done.returncode, done.stdout, done.stderr) == (75, "", "")
    assert (tmp_path / "gpu.prom").read_text() == metrics
    assert run("history", "--simulated").stdout == history

    driver.set(1, remap_failed=1)
    done = sweep()
    assert done.returncode == 1
    assert done.stdout.startswith("SIMULATED UNHEALTHY: GPU 1 (RemapFailed)\nSome GPUs are not")
    assert done.stdout.splitlines()[3].startswith("    Next: Replace the GPU.")
    assert "GPU #1" in done.stdout and "GPU #0" not in done.stdout

    driver.count = 1
    driver.system(count=1)
    assert "GpuGone" in sweep().stdout


@pytest.mark.slow
def test_with_no_writable_home_a_quiet_pass_prints_nothing_and_a_failure_names_no_record(tmp_path):
    (tmp_path / "state").touch()
    done = run(10, "--simulate", 1, "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = run(10, "--simulate", 1, "--quiet", "--inject", "0:bitflip")
    assert "cannot be written" in done.stderr and "Record:" not in done.stdout


def test_a_sweep_never_overlaps_another_run(burn):
    burn(30, "--simulate", 2, "--gpus", 1).until("progress")
    done = run(10, "--simulate", 2, "--skip-busy", "--json")
    assert done.returncode == 75
    assert '"worker"' not in done.stdout
    assert run("report", "-", input=done.stdout).returncode == 75


def test_a_gpu_that_drifts_below_its_own_past_gets_a_warning_and_history_shows_it(burn, driver):
    flags = [10, *driver.add(name="An unlisted\x1b model").flags, "--checks", "burn"]
    for _ in range(3):
        assert burn(*flags).finish().codes() == set()
    done = burn(*flags, "--inject", "0:slow").finish()
    assert (done.status, done.codes()) == ("healthy", {"Drifted"})

    (line,) = run("history", "--simulated", "--json", "GPU-A0").stdout.splitlines()
    speeds = [point["speeds"][0]["flops"] / 1e12 for point in json.loads(line)["runs"]]
    assert speeds == pytest.approx([100, 100, 100, 70], rel=0.03)
    text = run("history", "--simulated", "--last", 2).stdout
    assert "An unlisted\\x1b model" in text
    assert re.search(r"▇▇▇▁ .* TFLOPS\n.*healthy.*\n.*healthy .* 64°C +698 W +Drifted\n$", text)
    assert run("history").stdout == "", "simulated runs must not enter the real history"


def point(seed, status="healthy", flops=682e12, limit_w=700):
    speeds = [Measured(Workload("bf16", Shape(1, 1, 1), 60, limit_w), flops)]
    facts = {"host": "n", "name": "H100", "codes": [], "temp_max": 60, "power_w": 698}
    return HistoryEntry(
        started_at="2027-01-02T00:00:00Z", seed=seed, status=status, speeds=speeds, **facts
    )


def test_a_baseline_is_from_healthy_runs_of_one_load():
    others = [point(1, "unhealthy", 1e12)] * 9 + [point(2, flops=1e12, limit_w=400)] * 2
    others += [replace(point(4, flops=600e12), codes=["Drifted"])] * 9
    (baseline,) = baselines(0, [*others, *[point(3)] * 3], duration_s=60)
    assert (baseline.flops, baseline.runs) == (682e12, 3)
    assert list(baselines(0, [point(3)] * 3, duration_s=10)) == []


def test_a_version_1_history_opens_whole_and_is_bounded(tmp_path):
    (folder := tmp_path / "gpus").mkdir()
    shutil.copy(ROOT / "tests/data/history-v1.json", folder / "history-u.json")
    stored = json.loads((folder / "history-u.json").read_text())["points"]
    assert json.loads(run("history", "--json", "--state-dir", tmp_path).stdout)["runs"] == stored

    (folder / "history-u.json").write_text(json.dumps({"points": stored[:1] * MAX_POINTS}))
    history = History(Store(tmp_path, simulated=False))
    history.enter("u", point(5))
    points = history.past("u").points
    assert (len(points), points[-1]) == (MAX_POINTS, point(5))


def old_record(folder, number, content=b'{"type":"detected_gpus"}\n', host="node"):
    path = folder / f"2026-01-01T{number:06d}Z-{host}-abcdef.jsonl"
    path.write_bytes(content)
    os.utime(path, (0, 0))
    return path


def with_cards(cards, **more):
    return record("node", **more).replace(b'"cards":null', b'"cards":' + json.dumps(cards).encode())


def test_a_run_prunes_the_oldest_records_and_nothing_else(burn, tmp_path):
    (folder := tmp_path / "state/gpu-fryer/drills").mkdir(parents=True)
    ours = [old_record(folder, number) for number in range(10, 15 + record_files.MAX_RECORDS)]
    spared = [
        old_record(folder, 1, b"notes"),
        old_record(folder, 2).rename(folder / "0-keep.jsonl"),
    ]
    spared += [old_record(folder, 3), link := folder / "2026-01-01T000004Z-node-abcdef.jsonl"]
    spared[2].touch()  # still being written
    link.symlink_to(spared[1])
    spared += [old_record(folder, number, host="other-node") for number in range(9)]
    burn(10, "--simulate", 1, "--hostname", "node").finish()
    assert [path for path in spared + ours if not path.exists()] == ours[:7]


def test_records_are_bounded_by_size_too_but_the_newest_stays(tmp_path):
    paths = [old_record(tmp_path, number) for number in range(3)]
    for path in paths:
        os.truncate(path, record_files.MAX_BYTES + 1)
        os.utime(path, (0, 0))
    record_files.prune(tmp_path, events("node")[0].run, [])
    assert [path.exists() for path in paths] == [False, False, True]


@pytest.mark.parametrize("room", range(2, 6))
def test_failed_records_are_kept_longest_and_a_namesakes_are_left(tmp_path, monkeypatch, room):
    def whole(**more):
        data = with_cards(["u0"], **more)
        return data + run("report", "-", "--json", input=data.decode()).stdout.encode()

    namesake = with_cards(["other"])
    contents = [namesake, whole(wrong=True), whole(sensors_answered=False), *[whole()] * 3]
    paths = [old_record(tmp_path, *each) for each in enumerate(contents)]
    monkeypatch.setattr(record_files, "MAX_RECORDS", room)
    record_files.prune(tmp_path, events("node")[0].run, ["u0"])
    assert [n for n, path in enumerate(paths) if not path.exists()] == sorted([3, 4, 2][: 5 - room])


@pytest.mark.parametrize("simulated", [False, True])
def test_a_container_with_a_new_name_in_each_run_prunes_only_its_machines_records(
    tmp_path, monkeypatch, simulated
):
    ours = with_cards(["u1", "u0"])
    others = [with_cards(["u2", "u3"]), with_cards(["u0", "u3"]), with_cards(None), b""]
    contents = [*others, *[ours] * 4]
    paths = [old_record(tmp_path, n, data, host=f"c{n}") for n, data in enumerate(contents)]
    monkeypatch.setattr(record_files, "MAX_RECORDS", 2)
    this_run = events("c7")[0].run
    this_run.simulated = simulated
    record_files.prune(tmp_path, this_run, ["u0", "u1"])
    assert [n for n, path in enumerate(paths) if not path.exists()] == ([] if simulated else [4, 5])


@pytest.mark.parametrize(
    ("host", "its_cards", "our_cards", "differs", "pruned"),
    [
        ("node", ["u0"], ["u0", "u1"], None, True),
        ("node", None, [], None, True),
        ("node", ["u9"], [], None, False),
        ("node", None, ["u0"], None, False),
        ("node", None, [], "machine_id", False),
        ("other", ["u0"], ["u0"], None, True),
        ("other", ["u0"], ["u0"], "machine_id", False),
        ("other", ["u0"], ["u0"], "slurm_node", False),
    ],
)
def test_a_record_that_may_be_another_machines_is_kept(
    tmp_path, monkeypatch, host, its_cards, our_cards, differs, pruned
):
    content, this_run = with_cards(its_cards), events("node")[0].run
    this_run.simulated = False
    if differs:
        content = content.replace(f'"{differs}":null'.encode(), f'"{differs}":"theirs"'.encode())
        setattr(this_run, differs, "ours")
    path = old_record(tmp_path, 1, content, host)
    old_record(tmp_path, 2)
    monkeypatch.setattr(record_files, "MAX_RECORDS", 1)
    record_files.prune(tmp_path, this_run, our_cards)
    assert path.exists() != pruned
