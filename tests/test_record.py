"""Records: where they go, and that any part of one is judged soundly."""

import gzip
import io
import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.errors import BadCommand
from gpu_fryer.logs.reader import MAX_LINE_BYTES, Reader
from gpu_fryer.logs.split_lines import SplitLineJoiner
from gpu_fryer.output.stdout import json_line
from gpu_fryer.records.events import Xid
from gpu_fryer.verdict.judge import conclude
from running import command, run
from streams import stream

V1 = Path(__file__).with_name("data") / "record-v1.jsonl"
HEALTHY = b"".join(map(json_line, stream(10, ["H100", "H100"])))


def judged(data):
    (parsed,) = Reader("it").runs(io.BufferedReader(io.BytesIO(data)))
    return conclude(parsed.evidence).verdict


def test_the_record_is_the_stream_and_report_repeats_its_verdict(burn, tmp_path):
    done = burn(10, "--simulate", 2, "--inject", "1:bitflip@1").finish()
    (path,) = (tmp_path / "state/gpu-fryer/drills").iterdir()
    assert [json.loads(line) for line in path.read_text().splitlines()] == done.events
    report = run("report", path, "--json")
    assert report.returncode == 1
    assert [json.loads(line) for line in report.stdout.splitlines()] == done.events[-3:]


def keys_of(stored, new):
    """Later releases may add keys, at any depth."""
    if not isinstance(stored, dict):
        return new
    return {key: keys_of(stored[key], new[key]) for key in stored}


def test_a_version_1_record_opens_whole():
    report = run("report", "-", "--json", input=V1.read_text())
    results, _, verdict = map(json.loads, report.stdout.splitlines())
    stored_results, _, stored = map(json.loads, V1.read_text().splitlines()[-3:])
    assert [gpu["status"] for gpu in verdict["gpus"]] == ["unhealthy", "healthy", "unhealthy"]
    assert [f["code"] for f in verdict["findings"]] == [f["code"] for f in stored["findings"]]
    for gpu, stored_gpu in zip(results["gpus"], stored_results["gpus"], strict=True):
        assert keys_of(stored_gpu, gpu) == stored_gpu


@given(st.integers(0, len(HEALTHY) - 2))
def test_a_record_cut_at_any_byte_is_inconclusive(length):
    assert {finding.code.value for finding in judged(HEALTHY[:length]).findings} == {"CutOff"}


@pytest.mark.parametrize(
    "saved",
    [
        HEALTHY.rstrip(),
        b"\xef\xbb\xbf" + HEALTHY.replace(b"\n", b"\r\n"),
        HEALTHY.replace(b"\n", b" \n\n  "),
        b"== CUDA ==\n" + HEALTHY.replace(b"\n", b"\ngpu-fryer: warning: \xff\n", 3),
        b"".join(b"0: " + line for line in HEALTHY.splitlines(keepends=True)),
        b"banner\n" * 1000 + HEALTHY.replace(b"\n", b'\n{"level":"info"}\n'),
    ],
    ids=["no last newline", "windows", "blank lines", "with stderr", "srun --label", "in a log"],
)
def test_records_as_people_save_them(saved):
    assert judged(saved) == judged(HEALTHY)
    assert judged(saved).status == "healthy"


@pytest.mark.parametrize(
    "line",
    [
        b'{"type":"wrong_res',
        b"\0" * 100,
        b'{"type":"from_the_future"}',
        b'{"type":"worker","gpu_idx":9,"pid":1,"state":"hung"}',
        b'{"type":"' + b"x" * 3 * MAX_LINE_BYTES,
    ],
    ids=["torn", "zeroed", "unknown", "no such GPU", "endless"],
)
def test_a_damaged_line_could_have_held_a_fault(line):
    first, rest = HEALTHY.split(b"\n", 1)
    verdict = judged(b"\n".join([first, line, rest]))
    assert {finding.code.value for finding in verdict.findings} == {"RecordDamaged"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GPU #0: 1 Gflops/s\n", "not a gpu-fryer record"),
        (b"[1, 2]\n{}\n", "not a gpu-fryer record"),
        (HEALTHY.replace(b'"schema":1', b'"schema":2'), "format version 2"),
        (HEALTHY.replace(b'"seed":1', b'"seed":"1"'), r"line 1 .*run\.seed"),
    ],
    ids=["text", "other JSON", "newer", "wrong type"],
)
def test_what_is_not_a_record_is_refused(data, cause):
    with pytest.raises(BadCommand, match=cause):
        judged(data)


def test_an_endless_file_is_refused():
    assert run("report", "/dev/zero").returncode == 2


@pytest.mark.parametrize("trouble", ["read-only", "full", "no HOME"])
def test_a_record_that_cannot_be_kept_costs_a_warning(burn, monkeypatch, trouble):
    flags = {"read-only": ["--state-dir", "/sys/state"], "full": ["--record", "/dev/full"]}
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME")
    done = burn(10, "--simulate", 1, *flags.get(trouble, [])).finish()
    assert done.status == "healthy"
    assert done.stderr.count("warning") == done.stderr.count("\n") == 1 + (trouble == "read-only")
    assert "record" in done.stderr


def test_a_bad_command_leaves_an_earlier_record_alone(tmp_path):
    (path := tmp_path / "record").write_bytes(HEALTHY)
    assert run("--simulate", 2, "--gpus", 7, "--record", path).returncode == 2
    assert path.read_bytes() == HEALTHY


def test_report_keeps_its_exit_code_when_stdout_is_full():
    with Path("/dev/full").open("w") as full:
        assert subprocess.run(command("report", V1), stdout=full).returncode == 1


def test_a_record_with_seconds_missing_is_no_pass():
    kept = [line for line in HEALTHY.splitlines(keepends=True) if b'"second":4,' not in line]
    assert [finding.code.value for finding in judged(b"".join(kept)).findings] == ["RecordDamaged"]


def test_a_line_that_srun_cut_at_any_byte_is_joined_again():
    line = '{"type":"x","a":[-1.5e-07,2.0E+3,true,null],"b":"é \\u00e9 \\"} "}'.encode()
    for cut in range(1, len(line)):
        pieces = SplitLineJoiner(MAX_LINE_BYTES)
        assert pieces.join(b"0: " + line[:cut] + b"\n") is None, line[:cut]
        assert pieces.join(b"1: {}\n") == b"1: {}\n"
        assert pieces.join(b"0: " + line[cut:] + b"\n") == b"0: " + line + b"\n"
    assert SplitLineJoiner(MAX_LINE_BYTES).join(b"0: {not JSON, 1.\n")


@given(st.data())
def test_a_gzip_file_that_is_cut_never_passes_and_keeps_the_faults_before_the_cut(data):
    failed = b"".join(map(json_line, stream(10, ["H100"], extra=[Xid(0, 79)])))
    whole = gzip.compress(failed + HEALTHY)
    cut = whole[: data.draw(st.integers(len(gzip.compress(failed)) + 100, len(whole) - 1))]
    runs = Reader("it").runs(io.BufferedReader(io.BytesIO(cut)))
    statuses = [conclude(parsed.evidence).verdict.status for parsed in runs]
    assert statuses[0] == "unhealthy" and "healthy" not in statuses


def test_a_gzip_file_that_is_cut_after_a_verdict_may_have_lost_a_run(tmp_path):
    closed = HEALTHY + run("report", "-", "--json", input=HEALTHY.decode()).stdout.encode()
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(closed)[:-4])
    done = run("report", path)
    assert done.returncode == 3 and "damaged gzip" in done.stdout


def test_gzip_is_recognized_in_a_pipe_that_gives_a_byte_at_a_time():
    class Slow(io.BytesIO):
        def readinto(self, buffer):
            return super().readinto(memoryview(buffer)[:1])

    (parsed,) = Reader("it").runs(io.BufferedReader(Slow(gzip.compress(HEALTHY))))
    assert conclude(parsed.evidence).verdict.status == "healthy"
