"""What people type, and what they read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from fleets import record
from gpu_fryer.cli import arguments
from gpu_fryer.nvidia import xid
from gpu_fryer.output import live_text, text
from gpu_fryer.output.one_line import fault_line
from gpu_fryer.output.screen.layout import Frame, GpuLine, picture
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Progress, Xid
from running import run, status
from streams import judge, opening, sample, stream


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("1h30m", 5400), (" 1H 30 min ", 5400), ("2m30s", 150), ("1d12h", 129600), ("1.5h", 5400)],
)
def test_a_time_in_several_units(typed, seconds):
    assert arguments.duration(typed) == seconds


@pytest.mark.parametrize("typed", ["1h30", "h", "1ms", "1h-30m", ""])
def test_a_time_that_could_mean_two_things_is_refused(typed):
    with pytest.raises(ValueError, match="1h30m"):
        arguments.duration(typed)


@pytest.mark.parametrize(
    ("typed", "indices"), [("0-2", "012"), ("3, 0 - 1", "013"), ("ALL", "0123"), ("2-2", "2")]
)
def test_gpus_by_range_or_all(typed, indices):
    lines = run("status", "--simulate", 4, "--gpus", typed).stdout.splitlines()
    assert "".join(line[5] for line in lines if line.startswith("GPU #")) == indices


def test_a_range_that_is_backwards_or_too_long_is_refused():
    for typed, cause in (("3-1", "ends before"), ("0-4", "--gpus 4 does not name")):
        done = run("status", "--simulate", 4, "--gpus", typed)
        assert done.returncode == 2 and cause in done.stderr


def test_a_tilde_is_the_home_directory_and_pages_name_the_slurm_node(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "r").write_bytes(record("host-a", run={"slurm_node": "gpu07"}))
    done = run("report", "~/r", "--html=~/page.html")
    assert "Host gpu07 (host-a):" in done.stdout and f"Record: {tmp_path}/r" in done.stdout
    assert "<title>gpu-fryer: gpu07 (host-a) is healthy" in (tmp_path / "page.html").read_text()

    (tmp_path / "s/simulated-gpus").mkdir(parents=True)
    (tmp_path / "s/simulated-gpus/00000000-0000-0000-0000-000000000000.json").touch()
    monkeypatch.setenv("GPU_FRYER_STATE_DIR", "~/s")
    assert status("--simulate", 1) == (3, {(0, "LastBurnUnreadable")})


@given(st.lists(st.text("aé字", min_size=1, max_size=9), min_size=1), st.integers(40, 80))
def test_a_line_is_cut_only_between_words(words, most_bytes):
    kept = text.cut(" ".join(words), most_bytes)
    assert len(kept.encode()) <= most_bytes
    assert (whole := kept.removesuffix(" ...").split()) == words[: len(whole)]


def test_a_drain_reason_has_the_gpu_the_fault_and_the_serial_number():
    (finding := Finding.of(Code.HANG, "long words " * 40, 3)).serial = "1650123"
    reason = fault_line(finding)
    assert reason.startswith("GPU 3 Hang: long") and reason.endswith(" ... [serial 1650123]")


def test_an_xid_is_explained_in_words():
    (finding,) = judge(stream(10, ["H100"], extra=[Xid(0, 79)])).findings
    assert "Xid 79 (the GPU has fallen off the bus)" in finding.message
    assert [n for n in xid.FATAL | xid.FROM_APPLICATIONS if "catalog" in xid.describe(n)] == []


def test_a_piped_line_names_the_check_and_shows_no_speed_of_zero():
    (line,) = live_text.lines(Progress(8, [sample(0, 0, check="memory"), sample(1)]))
    assert line.startswith("memory check - 150 (682000 Gflops/s) | ")


def test_the_screen_says_in_words_which_gpu_is_lost_or_has_failed():
    rows = [GpuLine(sample(index), "ready") for index in range(3)]
    found = [Finding.of(Code.GPU_LOST, "", 1), Finding.of(Code.TOO_HOT, "", 2)]
    frame = Frame(opening(10, [])[0].run, 3, True, rows, found, "H100")
    console = Console(width=80, no_color=True)
    with console.capture() as captured:
        console.print(picture(frame, 80, 24))
    assert [line.split()[-1] for line in captured.get().splitlines()[3:6]] == [
        "burn",
        "LOST",
        "FAILED",
    ]
