"""The live screen, on a real pseudo-terminal read by a terminal emulator."""

import os
import re
import select
import signal
import subprocess
import termios

import pyte
import pytest

from running import command


class Terminal:
    def __init__(self, *arguments, size=(24, 80)):
        self.fd, self.far = _, far = os.openpty()
        self.screen, self.raw = pyte.Screen(size[1], size[0]), b""
        self._stream = pyte.ByteStream(self.screen)
        termios.tcsetwinsize(far, size)
        self.process = subprocess.Popen(
            command(*arguments), stdin=far, stdout=far, stderr=far, process_group=0
        )

    def resize(self, size):
        termios.tcsetwinsize(self.fd, size)
        self.screen.resize(*size)

    def until(self, pattern):
        while not re.search(pattern, shown := "\n".join(self.screen.display), re.S):
            assert select.select([self.fd], [], [], 60)[0], shown
            self.raw += (data := os.read(self.fd, 1 << 16))
            self._stream.feed(data)
        return shown


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("NO_COLOR", "COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    opened = []
    yield lambda *a, **k: opened.append(Terminal(*a, **k)) or opened[-1]
    for each in opened:
        each.process.kill()


def test_sixteen_gpus_fit_80_by_24_and_survive_a_resize(terminal):
    term = terminal(100, "--simulate", 16, "--inject", "5:bitflip@1", "--inject", "7:thermal")
    shown = term.until("GPU 5 WrongResult.*GPU 7 Throttling")
    assert re.search(r"burn +━.* left", shown)
    rows = re.findall(
        r"^ *(\d+) +68\d\.\d ▇+ +698/700 +\d+° +\d+° 1335 (.*?) +(\d) (\w+)", shown, re.M
    )
    assert [int(row[0]) for row in rows] == list(range(16))
    assert [row[3] for row in rows[4:8]] == ["burn", "FAILED", "burn", "FAILED"]
    assert (rows[5][2], rows[7][1]) == ("1", "Thermal HW")

    term.resize((10, 40))
    term.screen.reset()
    term.until(r"left\n.*\n *5 .*\n *7 ")
    term.resize((60, 120))
    term.until(r" {20}698/700.*GPU 7 Throttling.*the limit is 2 s")
    term.process.send_signal(signal.SIGINT)
    shown = term.until("UNHEALTHY.*Some GPUs are not healthy.*UNHEALTHY.*Throttling")
    assert re.search(r"^GPU #5: \d+ Gflops/s +unhealthy", shown, re.M)
    assert term.process.wait() == 1
    assert term.raw.count(b"\x1b[?1049h") == term.raw.count(b"\x1b[?1049l") == 1
    assert not term.screen.cursor.hidden


def test_no_color_is_honoured_and_outside_text_stays_text(terminal, driver, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    driver.add(name="[red]A\x1b[31m :smile:", serial="[/x]\x07", remap_failed=1)
    term = terminal(10, *driver.flags, "--record", "/dev/full", size=(50, 100))
    term.until(re.escape(r"1 x [red]A\x1b[31m :smile:"))
    term.until(re.escape(r"serial [/x]\x07") + ".*warning: the record")
    assert not re.search(rb"\x1b\[(\d+;)*[349][0-8][;m]", term.raw)


def test_a_terminal_that_is_stopped_does_not_hold_up_the_verdict(terminal, tmp_path):
    term = terminal(10, "--simulate", 16, "--record", tmp_path / "record")
    termios.tcflow(term.far, termios.TCOOFF)
    assert term.process.wait(90) == 0
    assert '"type":"verdict"' in (tmp_path / "record").read_text()


def test_ctrl_z_hands_the_terminal_back(terminal):
    term = terminal(60, "--simulate", 1)
    term.until("burn")
    os.killpg(term.process.pid, signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(term.process.pid, os.WUNTRACED)[1])
    os.write(term.far, b"prompt")
    term.until("prompt")
    assert b"\x1b[?1049l" in term.raw
    assert not term.screen.cursor.hidden
    os.killpg(term.process.pid, signal.SIGCONT)
    term.until("0:00:5[0-6] left")
    assert term.raw.count(b"\x1b[?1049h") == 2
