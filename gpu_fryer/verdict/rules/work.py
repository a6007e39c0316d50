"""Rules about the work itself: whether it was right, and whether there was enough of it."""

from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Incident, Run, WrongBytes, WrongResult

_WRONG: dict[Check, tuple[Code, str]] = {
    "burn": (Code.WRONG_RESULT, "product(s)"),
    "pulse": (Code.WRONG_RESULT, "product(s) under pulsed load"),
    "arithmetic": (Code.WRONG_ARITHMETIC, "product(s)"),
    "memory": (Code.MEMORY_MISMATCH, "row(s) of 16 KiB"),
    "host-link": (Code.HOST_LINK_MISMATCH, "round trip(s)"),
    "fabric": (Code.FABRIC_MISMATCH, "all-reduce(s)"),
}


def describe(wrong: WrongResult | WrongBytes) -> str:
    if isinstance(wrong, WrongBytes):
        place, by = f"{wrong.where}, seed {wrong.seed}, offset {wrong.offset:#x}", ""
    else:
        data = f"sparse {wrong.precision}" if wrong.sparse else wrong.precision
        column = "checksum" if wrong.column is None else f"column {wrong.column}"
        place = f"{data}, seed {wrong.seed}, row {wrong.row}, {column}"
        by = f" (by the {wrong.against})"
    return f"{place}: expected {wrong.expected_bits}{by}, got {wrong.actual_bits}"


def wrong_results(evidence: Evidence) -> Iterator[Incident]:
    """An all-reduce that is wrong on several GPUs could be any one's fault, or a link's."""
    in_fabric = [index for index, seen in evidence.gpus.items() if seen.wrong_count("fabric")]
    if len(in_fabric) > 1:
        what = f"an all-reduce was wrong on GPUs {', '.join(map(str, in_fabric))}"
        yield Incident(None, Code.FABRIC_MISMATCH, what, "fabric")
    for index, seen in evidence.gpus.items():
        for check, (code, unit) in _WRONG.items():
            if count := seen.wrong_count(check):
                first = seen.first_wrong.get(check)
                what = f"{count} wrong {unit}" + (
                    f"; the first: {describe(first)}" if first else ""
                )
                in_doubt = check == "fabric" and len(in_fabric) > 1
                yield Incident(index, Code.RESULTS_DISAGREE if in_doubt else code, what, check)


def no_work(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    """A worker that gets ready only as the burn ends has had no chance to work."""
    index = seen.gpu.index
    hindered = any(
        code.severity == "inconclusive" or code in (Code.WORKER_KILLED, Code.WORKER_CRASHED)
        for gpu_idx, code in evidence.incidents
        if gpu_idx in (index, None)
    )
    in_time = (seen.ready_at_s or 0) <= run.burn_s - limits.SETTLE_S
    had_its_chance = in_time and (seen.worker_finished or (index, Code.HANG) in evidence.incidents)
    if seen.setup and had_its_chance and not hindered and not seen.products:
        yield Code.ZERO_FLOPS, "it was ready, but finished no product"


def crashes(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    """Crashes on most GPUs point to the software or the host."""
    if seen.crashes < limits.SUSPECT_CRASHES:
        return
    others = [other for other in evidence.gpus.values() if other is not seen]
    steady = sum(other.worked and not other.crashes for other in others)
    crashed = sum(bool(other.crashes) for other in others)
    what = f"its worker crashed {seen.crashes} times"
    if seen.crashes >= limits.FAULTY_CRASHES and steady > crashed:
        yield Code.REPEATED_CRASHES, f"{what}, while {steady} other GPU(s) ran with no crash"
    else:
        yield Code.WORKER_UNSTABLE, f"{what}, and it is not clear whether the GPU is the cause"


def shortfall(seen: GpuEvidence, run: Run, evidence: Evidence) -> str | None:
    """What is missing for this GPU to be called healthy, even if nothing is wrong with it."""
    if (seen.gpu.index, Code.WORKER_CRASHED) in evidence.incidents and not seen.worker_finished:
        return "its worker crashed, and no other worked on the GPU afterwards"
    if not run.duration_s:
        return None if seen.sensors.answered_s and seen.driver.last else "the driver said nothing"
    for what, seconds, of_s in (
        ("checked full load", seen.checked_s, run.burn_s),
        ("sensor data", seen.sensors.answered_s, run.duration_s),
    ):
        if seconds < (needed_s := limits.MIN_EVIDENCE_SHARE * of_s):
            return f"there is {seconds:.1f} s of {what}, and a pass needs {needed_s:.1f} s"
    for load in seen.setup.loads if seen.setup and run.burn_s else []:
        if load.precision not in seen.speeds:
            return f"it did no work in {load.precision}"
    for check in run.checks:
        if result := seen.checks.get(check):
            if result.rounds < round(limits.MIN_EVIDENCE_SHARE * run.rounds):
                return f"the {check} check was completed in {result.rounds} of {run.rounds} rounds"
        elif not seen.completed(check):
            return f"the {check} check was never completed"
    if not any(seen.completed(check) for check in run.checks if check != "driver"):
        return "none of the checks that were asked for applies to it"
    return None
