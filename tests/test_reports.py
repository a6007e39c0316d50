"""The HTML report, the metrics and the record's schema."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpu_fryer.output.html.series import Series
from gpu_fryer.output.stdout import json_line
from gpu_fryer.records import schema
from gpu_fryer.records.events import Progress
from running import command, needs, run, wait_until
from streams import opening, sample

ROOT = Path(__file__).parents[1]
V1 = ROOT / "tests/data/record-v1.jsonl"
NASTY = "<script>\"a'\\n</svg>{{7*7}}\x1b[31m\n"
ESCAPED = NASTY.replace("\x1b", "\\x1b").replace("\n", "\\n")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.words += data


def series(text):
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def values(path, name, /, **labels):
    found = [s for s in series(path.read_text()) if s.name == f"gpu_fryer_{name}"]
    return [s.value for s in found if labels.items() <= s.labels.items()]


def test_the_page_has_what_a_vendor_asks_for_and_its_command_repeats_the_run(
    burn, driver, tmp_path
):
    path = tmp_path / "out/report.html"
    flags = [*driver.add().add(name=NASTY, mask=0x40).flags, "--use-fp8", "--memory", "20G"]
    done = burn(10, *flags, "--inject", "1:bitflip@4", "--html", path).finish()
    assert (done.stderr, list(path.parent.iterdir())) == ("", [path])
    page = Page(path)
    seed = done.of_type("wrong_result")[0]["seed"]
    facts = ["SN1", driver.uuid(1), "00000000:11:00.0", "96.00.74.00.01", "580.159", f"burn{seed}"]
    marks = [
        "GPU 1: WrongResult",
        "GPU 1: Throttling",
        "Power (W)",
        "SM clock",
        "SIMULATED",
        "DRILL",
        "Next: Take",
    ]
    assert [words for words in facts + marks if words not in page.words] == []
    assert "svg" in page.tags
    assert re.search(
        "GPU 1: Throttling.*GPU 1: WrongResult|GPU 1: WrongResult.*GPU 1: Thr",
        page.words.split("Over time")[1],
        re.S,
    )
    assert all(link.startswith("#") for link in page.links)
    assert "script" not in page.tags
    assert ESCAPED in page.words

    line = re.findall(r"To reproducegpu-fryer (.*)", page.words)[1]
    again = burn(*shlex.split(line), *flags[:2]).finish()
    assert again.of_type("digest", seed=seed)[0] in done.of_type("digest", gpu_idx=1)


def test_a_days_page_stays_small_and_keeps_a_one_second_dip(tmp_path):

    events = opening(86400, ["H100"] * 8)
    thinned = Series(events[0].run, [0])
    for second in range(1, 86401):
        thinned.add(Progress(second, [sample(0, 100 if second == 5000 else 682)]))
    assert (len(thinned.tracks[0].tflops), min(thinned.tracks[0].tflops)) == (600, 100)

    events = opening(600, ["H100"] * 8)
    noisy = lambda s, g: sample(g, 600 + s * 37 % 90, power_w=s * 53 % 700, temp_celsius=s % 60 + 1)  # noqa: E731
    events += [Progress(s, [noisy(s, gpu) for gpu in range(8)]) for s in range(1, 601)]
    (tmp_path / "record").write_bytes(b"".join(map(json_line, events)))
    assert run("report", tmp_path / "record", "--html", tmp_path / "page").stderr == ""
    assert (tmp_path / "page").stat().st_size < 1 << 20


def test_a_run_that_found_no_gpu_still_gets_its_page(tmp_path):
    assert run("--nvml-lib-path", "/absent", "--html", tmp_path / "page").returncode == 3
    assert "NoDriver" in Page(tmp_path / "page").words


def test_metrics_hold_the_verdict_and_are_readable_whatever_the_umask(burn, driver, tmp_path):
    path = tmp_path / "new/gpu.prom"
    driver.add(name=NASTY, remap_failed=1).add(power_mw=None)
    done = burn(10, *driver.flags, "--prometheus", path, umask=0o077).finish()
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o644, 0o755)
    assert values(path, "verdict", status="unhealthy", drill="true") == [1]
    assert values(path, "gpu_verdict", status="healthy") == [0, 1]
    assert values(path, "finding", code="RemapFailed", uuid=driver.uuid(0)) == [1]
    assert values(path, "gpu_flops") == [result["flops_avg"] for result in done.results]
    assert values(path, "gpu_power_watts") == [698]
    assert values(path, "gpu_info", name=ESCAPED) == [1]
    assert values(path, "finished_timestamp_seconds") == [done.of_type("ended")[0]["timestamp_s"]]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("--nvml-lib-path /absent", "NoDriver"),
        ("5", "BadCommand"),
        ("--nonsense", "BadCommand"),
        ("--quiet=1", "BadCommand"),
        ("--expect-gpus", "BadCommand"),
        ("--simulate 1 --gpus 4", "BadCommand"),
    ],
)
def test_a_run_that_fails_to_start_replaces_an_old_pass(tmp_path, words, code):
    (path := tmp_path / "gpu.prom").write_text('gpu_fryer_verdict{status="healthy"} 1\n')
    run(*words.split(), "--prometheus", path)
    assert values(path, "verdict", status="healthy") == [0]
    assert values(path, "finding", code=code) == [1]


def test_an_output_that_cannot_be_written_costs_a_warning():
    done = run("report", V1, "--prometheus", "/dev/full", "--html", "/sys/page")
    assert (done.returncode, done.stderr.count("cannot be written")) == (1, 2)
    assert Path("/dev/full").is_char_device()


@needs("promtool")
@needs("prometheus-node-exporter")
def test_promtool_and_a_real_node_exporter_accept_the_metrics(tmp_path):
    (tmp_path / "record").write_text(V1.read_text().replace('"Simulated H100"', json.dumps(NASTY)))
    run("report", tmp_path / "record", "--prometheus", path := tmp_path / "gpu.prom")
    subprocess.run(["promtool", "check", "metrics"], input=path.read_bytes(), check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--collector.disable-defaults", "--collector.textfile"]
    flags += [
        f"--collector.textfile.directory={tmp_path}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(["prometheus-node-exporter", *flags]) as exporter:
        try:
            wait_until(lambda: not socket.socket().connect_ex(("127.0.0.1", port)))
            scraped = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0" in scraped
    ours = [each for each in series(scraped) if each.name.startswith("gpu_fryer")]
    assert len(ours) == len(series(path.read_text())) > 50


@needs("promtool")
def test_the_alert_rules_fire_as_they_should_on_metrics_that_exist(tmp_path):
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/alerts_test.yml"], check=True)
    run("report", V1, "--prometheus", path := tmp_path / "gpu.prom")
    used = set(re.findall(r"gpu_fryer_\w+", (ROOT / "container/alerts.yml").read_text()))
    assert used and used <= {each.name for each in series(path.read_text())}


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for unit in ("gpu-fryer.service", "gpu-fryer.timer"):
        text = (ROOT / "container" / unit).read_text()
        (tmp_path / unit).write_text(text.replace("/usr/local/bin/gpu-fryer", "/bin/true"))
    line = ["systemd-analyze", "verify", "--recursive-errors=no", *tmp_path.glob("gpu-fryer.*")]
    subprocess.run(line, check=True)


def test_the_published_schema_is_that_of_the_event_types_and_fits_a_record():
    def fields(schema):
        return {name: set(kind.get("properties", [])) for name, kind in schema["$defs"].items()}

    published, made = (
        json.loads((ROOT / "docs/record.schema.json").read_text()),
        json.loads(schema.schema()),
    )
    assert fields(published) == fields(made), "run scripts/schema"
    assert published["$defs"]["Code"]["enum"] == made["$defs"]["Code"]["enum"], "run scripts/schema"
    validator = jsonschema.Draft202012Validator(published)
    for line in V1.read_text().splitlines():
        validator.validate(json.loads(line))
    assert not validator.is_valid({"type": "progress", "second": "1", "gpus": []})


def test_a_fault_replaces_the_old_pass_even_if_the_run_is_then_killed(burn, tmp_path):
    (path := tmp_path / "gpu.prom").write_text('gpu_fryer_verdict{status="unhealthy"} 0\n')
    burn(60, "--simulate", 1, "--inject", "0:bitflip", "--prometheus", path).until("wrong_result")
    wait_until(lambda: values(path, "verdict", status="unhealthy") == [1], timeout_s=20)


@pytest.mark.parametrize(
    "words", ["report X --html X", "report X --prometheus X", "--record X --prometheus X"]
)
def test_no_output_replaces_the_record(tmp_path, words):
    shutil.copy(V1, tmp_path / "X")
    assert run(*words.split(), cwd=tmp_path).returncode == 2
    assert (tmp_path / "X").read_bytes() == V1.read_bytes()


def test_metrics_sent_to_stdout_are_added_to_the_log_that_it_leads_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as file:
        subprocess.run(command("report", V1, "--prometheus", "/dev/stdout"), stdout=file)
    assert all(part in log.read_text() for part in ("earlier", "gpu_fryer_verdict", "Some GPUs"))


def test_a_bug_in_one_output_costs_neither_the_others_nor_the_exit_code(tmp_path):
    code = "import gpu_fryer.output.summary as s, gpu_fryer.__main__ as m; del s.banner; m.main()"
    line = [sys.executable, "-c", code, "report", V1, "--prometheus", path := tmp_path / "gpu.prom"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, values(path, "verdict", status="unhealthy")) == (1, [1])
    assert "standard output is incomplete: NameError" in done.stderr


def test_a_folder_that_is_merely_named_fd_has_its_file_replaced(tmp_path):
    for _ in range(2):
        run("report", V1, "--prometheus", path := tmp_path / "fd/gpu.prom")
    assert values(path, "verdict", status="unhealthy") == [1]
