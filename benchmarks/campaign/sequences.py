"""Sequences of real commands on one simulated node. After each, every output must agree."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random

from campaign.trial import command

_HOOK = Path(__file__).parents[2] / "container/slurm/hook"
# Found after more than 5 s, so no pass of 10 s clears them. The first two are bit errors.
_FAULTS = ("bitflip@5.5", "xid@5.5", "thermal@5", "power-brake@5")
_WEAKER = (
    [10],
    [10, "--skip-busy"],
    [24, "--checks=burn"],
    [24, "--memory=2G"],
    [24, "--gpus=1"],
    [24, "--use-fp8"],
)
_STEPS = ("fault", "weaker pass", "weaker pass", "Epilog", "printed command", "clear")


class Node:
    """Two GPUs, of which the second gets the faults. Slurm's two commands are stand-ins."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._state = folder, folder / "state"
        self._flags = ["--simulate=2", f"--state-dir={self._state}"]
        self._findings: list[dict] = []
        self.stands: set[str] = set()
        self._bit_errors = 0
        for name, body in {
            "sinfo": "echo 'up|~|main|~|n1|~|gpu:2|~|idle|~|none'",
            "scontrol": f'echo "$@" >>{folder}/scontrol.log',
        }.items():
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)
        (folder / "settings").write_text(
            f"PATH={folder}:{Path(sys.executable).parent}:$PATH\n"
            f"GPU_FRYER_SIMULATE=2 GPU_FRYER_STATE_DIR={self._state}\n"
        )

    def _run(self, *words: object) -> int:
        done = subprocess.run(command(*words, "--json"), capture_output=True)
        self._findings = json.loads(done.stdout.splitlines()[-1]).get("findings", [])
        return done.returncode

    def _drains(self, **variables: str) -> bool:
        (log := self._folder / "scontrol.log").write_text("")
        variables |= {
            "SLURMD_NODENAME": "n1",
            "GPU_FRYER_HOOK_SETTINGS": f"{self._folder}/settings",
        }
        subprocess.run(_HOOK, env=os.environ | variables, capture_output=True)
        return "State=DRAIN" in log.read_text()

    def _burn(self, *words: object) -> dict[str, bool]:
        metrics = self._folder / "metrics"
        exit_code = self._run(*words, f"--prometheus={metrics}")
        return {
            "the burn": exit_code == 1,
            "the metrics": 'r_verdict{drill="true",status="unhealthy"} 1' in metrics.read_text(),
            "the fleet view": self._run("report", self._state) == 1,
        }

    def step(self, kind: str, chance: Random) -> dict[str, bool]:
        """Returns whether each output calls the node unhealthy afterwards."""
        said = {}
        if kind == "fault":
            self.stands.add(fault := chance.choice(_FAULTS))
            self._bit_errors += fault in _FAULTS[:2]
            said = self._burn(10, *self._flags, f"--inject=1:{fault}")
        elif kind == "weaker pass":
            said = self._burn(*chance.choice(_WEAKER), *self._flags)
        elif kind == "Epilog":
            variables = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "CUDA_VISIBLE_DEVICES": "0,1"}
            said = {"the Epilog": self._drains(**variables)}
        elif kind == "printed command" and self.stands and _FAULTS[0] not in self.stands:
            self._run("status", *self._flags)
            self._run(*shlex.split(self._findings[0]["command"])[1:])
            self._bit_errors *= self._bit_errors < 2
            self.stands.clear()
        else:  # also in place of the ten minutes that wrong bits need
            self._run("clear", 1, "--reason=campaign", *self._flags)
            self.stands, self._bit_errors = set(), 0
        if not self.stands:  # the failed record stays in the view until a later run covers its GPUs
            said.pop("the fleet view", None)
        status = self._run("status", *self._flags) == 1
        return said | {"status": status, "the health check": self._drains()}


def breaches(seed: int, folder: Path, steps: int = 6) -> Iterator[tuple[str, str]]:
    chance, node, done = Random(seed), Node(folder), []
    for kind in ["fault", *chance.choices(_STEPS, k=steps - 1)]:
        done.append(kind)
        for output, unhealthy in node.step(kind, chance).items():
            if unhealthy != bool(node.stands):
                promise = "false unhealthy" if unhealthy else "false healthy"
                yield promise, f"{output}, after: {', '.join(done)}"
