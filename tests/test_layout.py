"""The source's lists agree, its names are unique, and its imports point one way."""

import ast
import graphlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import get_args

import pytest
import torch

from faulty import Faulty
from gpu_fryer.checks import SPECS
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.records.events import SENSORS, Check, CheckResult, Precision, Sensors
from gpu_fryer_kernels.checks import CHECKS
from streams import findings, stream

ROOT = Path(__file__).parents[1]
SOURCE = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for folder in ("gpu_fryer", "kernels")
    for path in (ROOT / folder).rglob("*.py")
}


def test_every_check_has_a_name_a_spec_its_modules_and_a_section_in_the_manual():
    def checks_in(folder, sign):
        paths = (ROOT / folder).glob("[!_]*.py")
        return {path.stem.replace("_", "-") for path in paths if sign in path.read_text()}

    assert tuple(SPECS) == get_args(Check)
    assert checks_in("gpu_fryer/checks", "\nSPEC = ") == set(SPECS)
    assert checks_in("kernels/gpu_fryer_kernels/checks", "") == set(CHECKS)
    assert [name for name, spec in SPECS.items() if bool(spec.mode) != bool(spec.weight)] == []
    manual = (ROOT / "docs/checks.md").read_text()
    assert [name for name in SPECS if f"| `{name}` |" not in manual] == []


@pytest.mark.parametrize("check", CHECKS)
def test_no_check_can_count_a_wrong_result_and_pass(check):
    result = CheckResult(0, check, checked=500, wrong=1)
    events = stream(10, ["H100"], extra=[result], checks=["burn", check])
    assert findings(events) == {(0, SPECS[check].mismatch.value)}
    assert SPECS[check].mismatch.severity == "unhealthy"


def test_every_precision_and_sensor_has_a_spec():
    assert set(PRECISIONS) == set(get_args(Precision))
    assert all(getattr(torch, s.dtype).itemsize == s.operand_bytes for s in PRECISIONS.values())
    assert set(SENSORS) == {name for name in Sensors.__struct_fields__ if "throttle" not in name}


def test_supervision_and_planning_name_no_check():
    named = {
        (path.name, node.value)
        for path, tree in SOURCE.items()
        for node in ast.walk(tree)
        if {"supervision", "planning"} & {*path.parts}
        and isinstance(node, ast.Constant)
        and node.value in SPECS
    }
    assert named == set()


def test_no_class_name_is_defined_twice():
    nodes = (node for tree in SOURCE.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_two_packages_import_each_other():
    imports = defaultdict(set)
    for path, tree in SOURCE.items():
        package = Path(path.parts[1]).stem
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gpu_fryer."):
                imports[package] |= {node.module.split(".")[1]} - {package}
    assert next(graphlib.TopologicalSorter(imports).static_order()) in ("records", "units")


def test_simulation_refuses_a_result_whose_event_was_not_waited_for():
    device = Faulty()
    earlier = device.record_event()
    copy, later = device.copy_to_host_async(torch.ones(1)), device.record_event()
    earlier.wait()
    for read in (copy.numpy, lambda: later.seconds_since(earlier)):
        with pytest.raises(ValueError, match="waited for"):
            read()
    later.wait()
    assert (copy.numpy(), later.seconds_since(earlier)) == (1, 0)
