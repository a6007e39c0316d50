"""What can befall a run. Each function fills in a plan from a seeded source of chance."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from random import Random

import psutil

from campaign.trial import DURATION_S, Plan, Trial
from gpu_fryer.checks import SPECS
from gpu_fryer.cli.arguments import FAULTS
from gpu_fryer.processes import STOP_SIGNALS

_BURN_S = 7
# A fault that starts later than this lasts too short a time to fail a GPU, by docs/findings.md.
_DUE_BY_S = {"slow": 4.5, "low-clock": 3.5, "thermal": 7.5, "power-brake": 7.5, "xid": 9.5}
_CHECK_FAULTS = [fault for fault in FAULTS if fault in SPECS or fault == "slow-link"]
# With fewer GPUs, the fault is that of a pair, or has no test.
_LEAST_GPUS = {"fabric": 2, "peer-link": 3, "slow-link": 3}
_SIGNALS = (*STOP_SIGNALS, signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV)


def _inject(fault: str, plan: Plan, chance: Random, latest_s: float = DURATION_S - 0.05) -> None:
    plan.gpus = max(plan.gpus, _LEAST_GPUS.get(fault, 1))
    if fault in SPECS and not SPECS[fault].default:
        plan.flags.append("--checks=all")
    gpu = chance.randrange(plan.gpus)
    at_s = round(chance.uniform(0, _BURN_S - 0.1 if fault in _CHECK_FAULTS else latest_s), 2)
    plan.flags.append(f"--inject={gpu}:{fault}@{at_s}")
    if fault not in ("kill", "silent"):
        plan.guilty.add(gpu)
    if fault != "kill" and at_s <= _DUE_BY_S.get(fault, DURATION_S):
        plan.must_not_pass.add(gpu)


def _signal(whom: str, plan: Plan, chance: Random) -> None:
    number, pause_s, pick = chance.choice(_SIGNALS), chance.uniform(0.5, 15), chance.random()

    def act(trial: Trial) -> bool:
        if whom in ("parent", "whole job"):
            targets = [trial.parent] if whom == "parent" else trial.family()
        else:
            module = "gpu_fryer_kernels" if "worker" in whom else "poller"
            while not (found := trial.family(module)[1 if "server" not in whom else 0 :]):
                if "exit" in trial.seen_at:
                    return False
                time.sleep(0.01)
            targets = [found[0 if "server" in whom else int(pick * len(found))]]
        if trial.parent in targets and number in STOP_SIGNALS:
            trial.note("signal")
        _send(number, targets)
        # A child stays stopped. A job that is suspended is resumed.
        if trial.parent in targets and number == signal.SIGSTOP:
            time.sleep(pause_s)
            trial.paused_s = pause_s
            _send(signal.SIGCONT, targets)
        return bool(targets)

    plan.act, plan.note = act, f"{number.name} to the {whom}"


def _send(number: int, targets: list[psutil.Process]) -> None:
    for target in targets:
        with suppress(psutil.Error):
            target.rlimit(resource.RLIMIT_CORE, (0, 0))
            target.send_signal(number)


def _sick_nvml(plan: Plan, chance: Random) -> None:
    gpu, answer = chance.randrange(plan.gpus), chance.choice(["block", "segv", "!999", "!15"])
    lasts_s = chance.choice([None, None, chance.uniform(0.5, 6)])

    def act(trial: Trial) -> None:
        trial.driver.set(gpu, all=answer)
        if lasts_s:
            trial.wait_for("exit", lasts_s)
            trial.driver.set(gpu, all=None)

    plan.act, plan.stub_nvml = act, True
    plan.note = f"GPU {gpu} answers {answer}" + (f" for {lasts_s:.1f} s" if lasts_s else "")
    if answer == "!15" or (answer == "!999" and (lasts_s or 9) > 1.5):
        plan.guilty.add(gpu)
    if not lasts_s and plan.moment[0] != "last second":
        plan.must_not_pass.add(gpu)


def _full_disk(plan: Plan, chance: Random) -> None:
    """No file can grow any more, which needs no privilege. Or the record never could."""
    if chance.random() < 0.3:
        plan.flags += ["--record=/dev/full"]
    plan.act = lambda trial: trial.parent.rlimit(resource.RLIMIT_FSIZE, (0, 0))
    plan.note, plan.decisive = "writes fail", True


def _closed_stdout(plan: Plan, chance: Random) -> None:
    plan.act = lambda trial: setattr(trial, "reading", False)
    plan.note, plan.decisive = "its reader leaves", True


@contextmanager
def _hogs(count: int) -> Iterator[list[psutil.Popen]]:
    # They end by themselves if the campaign is killed.
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    hogs = [
        psutil.Popen([sys.executable, "-c", loop], stdin=subprocess.DEVNULL) for _ in range(count)
    ]
    try:
        yield hogs
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def _starved_cpu(plan: Plan, chance: Random) -> None:
    lasts_s, everyone = chance.uniform(2, 14), chance.random() < 0.5

    def act(trial: Trial) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        victims = trial.family("" if everyone else "gpu_fryer_kernels")
        with _hogs(2) as hogs:
            for each in (*hogs, *victims):
                each.cpu_affinity(cpus[:1])
            for each in victims:
                each.nice(19)
            trial.wait_for("exit", lasts_s)
        for each in trial.family():
            with suppress(psutil.Error):
                each.cpu_affinity(cpus)
                each.nice(0)  # only root may

    plan.act = act
    plan.note = f"{'all' if everyone else 'workers'} get under 1% of a core for {lasts_s:.0f} s"


def _loaded_host(plan: Plan, chance: Random) -> None:
    def act(trial: Trial) -> None:
        with _hogs(2 * len(os.sched_getaffinity(0))):
            trial.wait_for("exit")

    plan.act, plan.moment = act, ("start-up", 0)


def _nothing(plan: Plan, chance: Random) -> None:
    plan.decisive = True


Fault = Callable[[Plan, Random], None]
_WHOM = ("parent", "whole job", "worker", "poller", "workers' server", "pollers' server")
_INJECTED: list[tuple[str, Fault]] = [("`--inject`", partial(_inject, each)) for each in FAULTS]
_OUTSIDE: list[tuple[str, Fault]] = [
    *(("Signals", partial(_signal, whom)) for whom in _WHOM * 2),
    *[("A sick NVML", _sick_nvml), ("A starved CPU", _starved_cpu)] * 4,
    *[("A full disk", _full_disk), ("A closed stdout", _closed_stdout)] * 2,
]
FAULTY = _INJECTED + _OUTSIDE
SOUND: list[tuple[str, Fault]] = [
    *[("No fault", _nothing)] * 2,
    ("No fault, on a loaded host", _loaded_host),
]


def draw(kinds: list[tuple[str, Fault]], seed: int) -> Plan:
    """Successive seeds go through all the kinds in turn."""
    chance, (kind, fault) = Random(seed), kinds[seed % len(kinds)]
    moments = [("start-up", 0, 2.5), ("load", 0, 9), ("load", 0, 9), ("last second", 0.8, 1.3)]
    phase, *span_s = chance.choice(moments)
    flags = [*chance.choice([[], [], ["--use-fp8"], ["--use-fp32"]])]
    plan = Plan(kind, chance.randint(1, 8), flags, (phase, chance.uniform(*span_s)))
    fault(plan, chance)
    if (kind, fault) in _INJECTED:
        plan.decisive = bool(plan.guilty)
    elif (kind, fault) in _OUTSIDE:
        # Half of them also have a bad GPU, which the commotion must not hide.
        if chance.random() < 0.5:
            _inject(chance.choice(["bitflip", "memory", "thermal", "slow"]), plan, chance, 2)
        if chance.random() < 0.15 and not plan.decisive:
            plan.flags.append("--checks=all")
    return plan
