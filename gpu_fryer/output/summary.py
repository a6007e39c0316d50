"""The closing text: the verdict, each GPU's figures, and every finding with its next step."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import attrgetter
from textwrap import wrap

from msgspec.structs import replace

from gpu_fryer.checks import FIGURES, SPECS
from gpu_fryer.evidence.digests import case_of, result_name
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.output import network_text
from gpu_fryer.output.text import drill_mark, drill_notice, figure, node_name, some, who
from gpu_fryer.records.conclusions import (
    Conclusion,
    Finding,
    GpuResult,
    GpuVerdict,
    Results,
    Verdict,
)
from gpu_fryer.records.events import CheckResult, Gpu, GpuPast, LastBurn, Status
from gpu_fryer.units import size_text

HEADLINES: dict[Status, str] = {
    "healthy": "All GPUs seem healthy",
    "unhealthy": "Some GPUs are not healthy. Reasons:",
    "inconclusive": "Inconclusive: no fault was seen, but not every GPU could be tested. Reasons:",
}
_MAX_NAMED = 4
_INDENT = " " * 9


def lines(conclusion: Conclusion, evidence: Evidence) -> Iterator[str]:
    results, _, verdict = conclusion
    yield banner(verdict)
    for result, judged in zip(results.gpus, verdict.gpus, strict=True):
        yield from _gpu_lines(result, judged, evidence)
    yield from context(conclusion, evidence, width=100)
    yield from findings(verdict)


def brief(conclusion: Conclusion, evidence: Evidence) -> Iterator[str]:
    """For mail: the verdict and the next steps, and then only the GPUs that have a finding."""
    results, _, verdict = conclusion
    yield banner(verdict)
    yield from _problems(verdict)
    yield from _warnings(verdict)
    named = {finding.gpu_idx for finding in verdict.findings if finding.severity != "warning"}
    for result, judged in zip(results.gpus, verdict.gpus, strict=True):
        if judged.gpu_idx in named:
            yield from _gpu_lines(result, judged, evidence)
    yield from _run_lines(conclusion, evidence)


def _gpu_lines(result: GpuResult, judged: GpuVerdict, evidence: Evidence) -> Iterator[str]:
    gpu = evidence.gpus[judged.gpu_idx]
    first, *rest = _gpu(gpu, result, judged)
    yield first
    yield from (_INDENT + line for line in (*rest, *filter(None, [earlier_failures(gpu.past)])))


def earlier_failures(past: GpuPast | None) -> str | None:
    if not past:
        return None
    last = [f", last at {e.at} ({', '.join(e.codes)})" for e in past.latest if not e.cleared][-1:]
    return f"Failed before: in {past.failures} of {past.runs} earlier burns{''.join(last)}"


def banner(verdict: Verdict) -> str:
    """Which cards, and why, in one line."""
    notice = drill_mark(verdict.simulated, verdict.injected)
    gist = causes(f for f in verdict.findings if f.severity == verdict.status)
    return f"{notice}{verdict.status.upper()}: {gist or f'{len(verdict.gpus)} GPU(s) passed'}"


def causes(findings: Iterable[Finding]) -> str:
    codes_of: dict[str, dict[str, None]] = {}
    for finding in findings:
        codes_of.setdefault(who(finding), {})[finding.code.value] = None
    named = [f"{whom} ({', '.join(codes)})" for whom, codes in codes_of.items()]
    return some(named, _MAX_NAMED)


def context(conclusion: Conclusion, evidence: Evidence, width: int) -> Iterator[str]:
    yield from network_text.lines(evidence.network)
    yield from _coverage(conclusion.verdict.gpus, width)
    for part, why in conclusion.verdict.not_checked.items():
        yield f"Not checked: {part} ({why})"
    yield from _run_lines(conclusion, evidence)


def _run_lines(conclusion: Conclusion, evidence: Evidence) -> Iterator[str]:
    results, run = conclusion.results, evidence.run
    if run and run.duration_s:
        yield (
            f"Host {node_name(run)}: {results.seconds} of {run.duration_s} s under load, "
            f"started {run.started_at}, seed {run.seed}"
        )
        yield from _host_memory(results)
    if run:
        yield from [f"Record: {run.record}"] if run.record else []
        yield from drill_notice(run)


def findings(verdict: Verdict) -> Iterator[str]:
    yield from _warnings(verdict)
    yield from _problems(verdict)


def _warnings(verdict: Verdict) -> Iterator[str]:
    if warnings := [finding for finding in verdict.findings if finding.severity == "warning"]:
        yield "Warnings:"
        for finding in warnings:
            yield from finding_lines(finding)


def _problems(verdict: Verdict) -> Iterator[str]:
    yield HEADLINES[verdict.status]
    if verdict.status == "unhealthy" and all(gpu.status == "healthy" for gpu in verdict.gpus):
        yield "  The fault is in the node, and not in a GPU that was tested."
    for finding in verdict.findings:
        if finding.severity != "warning":
            yield from finding_lines(finding)


def figure_cells(result: GpuResult) -> Iterator[str]:
    """The mean GB/s of each of the checks' FIGURES."""
    for check, column in FIGURES:
        rate = check in result.checks and result.checks[check].bandwidths.get(column.bandwidth)
        yield figure(rate.mean_bytes_per_s / 1e9 if rate else None)


def speed_line(result: GpuResult) -> str:
    return f"GPU #{result.burn_result.gpu_idx}: {_gflops(result.flops_avg or 0, 0)} Gflops/s"


def _gflops(flops: float | None, decimals: int = 2) -> str:
    return figure(flops and flops / 1e9, decimals=decimals)


def _gpu(seen: GpuEvidence, result: GpuResult, judged: GpuVerdict) -> Iterator[str]:
    gpu, loaded = seen.info, bool(seen.run.duration_s)
    burn, status = result.burn_result, f"{judged.status} ({gpu.name or 'unknown'}, {_place(gpu)})"
    head = speed_line(result)
    if not loaded:
        yield f"GPU #{gpu.index}: {status}"
        yield _last_burn(judged.last_burn)
    elif not result.flops_by_precision:
        yield f"{head} (no burn work done)"
    else:
        yield (
            f"{head} (min: {_gflops(burn.flops_min)}, max: {_gflops(burn.flops_max)}, "
            f"dev: {_gflops(result.flops_stddev)})"
        )
        yield from _figures(result)
    for check in result.checks.values():
        if check.checked:
            spec = SPECS[check.check]
            # The check's own count has only the errors that are surely this GPU's.
            wrong = check.wrong + sum(t.wrong for t in seen.peers.values() if spec.steps)
            figures = _check_figures(replace(check, wrong=wrong), gpu)
            yield f"{spec.title or spec.name.capitalize()}: {figures}"
    if seen.run.same_seed:
        yield from dict.fromkeys(
            f"Digest of {result_name(case_of(each))}: {each.digest}" for each in seen.first_digests
        )
    if loaded:
        yield f"Status: {status}"


def _last_burn(last: LastBurn | None) -> str:
    if not last:
        return "Last burn: none found"
    age, where = timedelta(seconds=last.age_s), f" ({last.record})" if last.record else ""
    return (
        f"Last burn: {last.status}, {age} ago, with {' '.join(last.covered) or 'nothing'}" + where
    )


def _check_figures(check: CheckResult, gpu: Gpu) -> str:
    parts = [f"{check.wrong} wrong"]
    if check.covered_bytes:
        share = (
            f" ({check.covered_bytes / gpu.memory_bytes:.0%} of the card)"
            if gpu.memory_bytes
            else ""
        )
        parts.append(size_text(check.covered_bytes) + share)
    parts += [
        f"{name.replace('_', ' ')} {bandwidth.mean_bytes_per_s / 1e9:.1f} GB/s"
        for name, bandwidth in sorted(check.bandwidths.items())
    ]
    if not check.bandwidths:
        parts[0] += f" of {check.checked} {SPECS[check.check].unit}"
    parts += [f"{check.sms_reached} SMs reached"] if check.sms_reached else []
    return ", ".join([*parts, *check.modes])


def _coverage(gpus: list[GpuVerdict], width: int) -> Iterator[str]:
    """GPUs of one node mostly have the same lists, which are then given once."""
    for title, names_of in (
        ("Checked", attrgetter("checked")),
        ("Unsupported", attrgetter("unsupported")),
        ("Not run", attrgetter("not_run")),
    ):
        alike: dict[str, list[str]] = {}
        for gpu in gpus:
            alike.setdefault(", ".join(names_of(gpu)), []).append(str(gpu.gpu_idx))
        for names, indices in alike.items():
            if names:
                where = f" on GPU {', '.join(indices)}" if len(alike) > 1 else ""
                yield from wrap(
                    f"{title}{where}: {names}",
                    width,
                    subsequent_indent=_INDENT,
                    break_on_hyphens=False,
                )


def _figures(result: GpuResult) -> Iterator[str]:
    burn = result.burn_result
    yield (
        f"Temperature: {figure(result.temp_avg, '°C', 2)} (min: {figure(burn.temp_min, '', 2)}, "
        f"max: {figure(burn.temp_max, '', 2)}), memory max: {figure(result.memory_temp_max, '°C')}"
    )
    hw, sw_thermal, hw_thermal = (
        "n/a" if count is None else str(count > 0).lower()
        for count in (burn.throttling_hw, burn.throttling_thermal_sw, burn.throttling_thermal_hw)
    )
    yield f"Throttling HW: {hw}, Thermal SW: {sw_thermal}, Thermal HW: {hw_thermal}"
    share = result.power_share
    of_limit = f" ({share:.0%} of the {result.power_limit_w:.0f} W limit)" if share else ""
    yield (
        f"Power: {figure(result.power_avg_w, ' W')}{of_limit}, "
        f"clock: {figure(result.sm_clock_avg_mhz, ' MHz')}"
    )
    speeds = (f"{name} {flops / 1e12:.1f}" for name, flops in result.flops_by_precision.items())
    yield (
        f"Burn: {result.products_checked} matmuls, {result.products_wrong} wrong, in "
        f"{size_text(result.memory_bytes or 0)}; TFLOPS: {', '.join(speeds)}"
    )


def _host_memory(results: Results) -> Iterator[str]:
    if host := results.host:
        own = f", {size_text(host.own_bytes)} used by this run" if host.own_bytes else ""
        yield (
            f"Host memory: {size_text(host.available_bytes)} available at the end "
            f"(least: {size_text(results.host_available_min_bytes or 0)}){own}"
        )


def _place(of: Gpu | Finding) -> str:
    return f"PCI {of.pci_address or 'unknown'}, serial {of.serial or 'unknown'}"


def finding_lines(finding: Finding) -> Iterator[str]:
    place = "" if finding.gpu_idx is None else f" [{_place(finding)}]"
    yield f"  - {who(finding)} - {finding.code.value}: {finding.message}{place}"
    yield f"    Next: {finding.action}"
    yield from [f"    To repeat this case: {finding.reproduce}"] if finding.reproduce else []
