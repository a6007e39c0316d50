"""The real program as a process, followed through its JSON lines."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

COMMAND = [sys.executable, "-m", "gpu_fryer"]
_GIVE_UP_S = 180


def command(*arguments):
    return [*COMMAND, *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=_GIVE_UP_S, **options
    )


def status(*flags):
    done = run("status", "--json", *flags)
    verdict = json.loads(done.stdout.splitlines()[-1])
    return done.returncode, {(f["gpu_idx"], f["code"]) for f in verdict["findings"]}


def needs(program, root=False):
    """CI has them all, and must not pass by skipping."""
    lacking = not shutil.which(program) or (root and os.geteuid())
    reason = f"it needs {program}" + ", and root" * root
    return pytest.mark.skipif(bool(lacking) and "CI" not in os.environ, reason=reason)


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Burn:
    def __init__(self, *arguments, **options):
        self.process = subprocess.Popen(
            command(*arguments, "--json"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            **options,
        )
        self.events = []
        self.family = set()
        self._watchdog = threading.Timer(_GIVE_UP_S, self.process.kill)
        self._watchdog.start()

    def close(self):
        self._watchdog.cancel()
        self.process.kill()
        self.process.wait()

    def until(self, kind, **fields):
        """Read on to the next such event."""
        for line in self.process.stdout:
            self.events.append(event := json.loads(line))
            with suppress(psutil.Error):
                self.family.update(self.children())
            if event["type"] == kind and fields.items() <= event.items():
                return event
        raise AssertionError(f"no {kind} {fields} in {self.events}: {self.process.stderr.read()}")

    def children(self, module=""):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] if module in " ".join(child.cmdline()) else []
        return found

    def of_type(self, kind, **fields):
        return [e for e in self.events if e["type"] == kind and fields.items() <= e.items()]

    def worker_pid(self, gpu_idx):
        return self.of_type("worker", gpu_idx=gpu_idx, state="started")[-1]["pid"]

    def finish(self):
        """Wait for the end, and hold the run to what is promised of every run."""
        self.verdict = verdict = self.until("verdict")
        assert self.process.stdout.read() == ""
        self.stderr = self.process.stderr.read()
        self.exit_code = self.process.wait()
        assert "Traceback" not in self.stderr
        assert self.exit_code == ["healthy", "unhealthy", "", "inconclusive"].index(self.status)
        assert self.events[0]["type"] == "detected_gpus"
        assert [event["type"] for event in self.events[-3:]] == ["results", "problems", "verdict"]
        assert bool(self.events[-2]["problems"]) == bool(self.exit_code)
        assert "InternalError" not in self.codes(), verdict
        wait_until(lambda: not any(map(alive, self.family)), timeout_s=2)
        return self

    @property
    def status(self):
        return self.verdict["status"]

    @property
    def statuses(self):
        return [gpu["status"] for gpu in self.verdict["gpus"]]

    @property
    def results(self):
        return self.events[-3]["gpus"]

    def codes(self, gpu_idx=...):
        return {f["code"] for f in self.verdict["findings"] if gpu_idx in (..., f["gpu_idx"])}

    def finding(self, code, gpu_idx=...):
        findings = self.verdict["findings"]
        found = [f for f in findings if f["code"] == code and gpu_idx in (..., f["gpu_idx"])]
        assert len(found) == 1, findings
        return found[0]
