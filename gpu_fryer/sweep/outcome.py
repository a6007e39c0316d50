"""A node's row, from its record and from what became of its job."""

import os
from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from gpu_fryer.fleet import files
from gpu_fryer.fleet.rows import NETWORK, JobFacts, NodeRow
from gpu_fryer.fleet.superseding import not_superseded
from gpu_fryer.logs.tails import tail_of
from gpu_fryer.output.one_line import fault_line
from gpu_fryer.processes import signal_name
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import EXIT_CODES, Finding, status_of
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.sweep_state import FORGOTTEN, Job


def rows_of(directory: SweepDirectory, jobs: Sequence[Job] | None = None) -> list[NodeRow]:
    jobs = directory.state.jobs if jobs is None else jobs
    directory.refresh()
    paths = [path for path in map(directory.record_of, jobs) if path.exists()]
    found = {path: read.rows[0] for path, read in zip(paths, files.read_all(paths), strict=True)}
    return [_row(directory, job, found.get(directory.record_of(job))) for job in jobs]


def is_whole(row: NodeRow) -> bool:
    return bool(row.started_at) and not row.shows(Code.CUT_OFF)


def _row(directory: SweepDirectory, job: Job, recorded: NodeRow | None) -> NodeRow:
    row = recorded or NodeRow(node=job.node, simulated=directory.state.request.simulated)
    row.node, row.job = job.node, _facts(directory, job)
    # The code 137 is not taken for an OOM kill: Slurm has a state for that.
    as_recorded = job.state in ("COMPLETED", FORGOTTEN) or not job.over
    as_recorded |= job.state == "FAILED" and row.job.exit_code == EXIT_CODES[row.status]
    if not (job.started or recorded):
        row.find(Code.NEVER_STARTED, _job_summary(directory, job, row.job))
    elif not (is_whole(row) and as_recorded):
        row.find(
            Code.JOB_UNFINISHED, _job_summary(directory, job, row.job, lacks_record=not recorded)
        )
    if row.status == "inconclusive" or row.shows(Code.JOB_UNFINISHED):
        row.last_lines = tail_of(directory.log_of(job))
    if job.earlier_fault and row.status != "unhealthy" and not _clears_earlier(directory, job, row):
        row.find(Code.FAILED_EARLIER, job.earlier_fault)
    return without_standing_faults(row) if job.accepted else row


def _clears_earlier(directory: SweepDirectory, job: Job, row: NodeRow) -> bool:
    """Whether this attempt passed, and could have seen each fault of the earlier ones again."""
    attempts = (directory.record_of(replace(job, attempt=each)) for each in range(1, job.attempt))
    earlier = [files.read(path).rows[0] for path in attempts if path.exists()]
    failed = [replace(each, node=job.node) for each in earlier if each.status == "unhealthy"]
    return row.status == "healthy" and list(not_superseded([row, *failed])) == [row]


def _facts(directory: SweepDirectory, job: Job) -> JobFacts:
    # A job that never ran shows 0, and one that could not be launched an error number of Slurm's.
    log, status = directory.log_of(job), job.wait_status
    has_log = log.exists()
    ran = job.started and job.over and job.state != FORGOTTEN and has_log
    return JobFacts(
        id=job.id,
        state=job.state,
        reason=job.reason,
        exit_code=os.WEXITSTATUS(status) if ran and os.WIFEXITED(status) else None,
        signal=signal_name(os.WTERMSIG(status)) if ran and os.WIFSIGNALED(status) else None,
        log=str(log) if has_log else None,
    )


def _job_summary(
    directory: SweepDirectory, job: Job, facts: JobFacts, lacks_record: bool = False
) -> str:
    parts = [str(facts)]
    if not job.over:
        parts.append("it had not ended when a launcher last looked: sweep again to follow it")
    elif job.state == "TIMEOUT":
        parts.append("it needs a longer --time")
    elif job.ending == "waited":
        parts.append(
            f"the wait limit of {timedelta(seconds=directory.state.request.wait_s)} ran out"
        )
    elif job.ending == "cancelled":
        parts.append("the sweep was cancelled")
    if job.node_state and not job.started:
        parts.append(f"the node was {job.node_state}")
    if job.started and job.over and not facts.log:
        parts.append(f"it left no log: can the node write to {directory.path}?")
    elif lacks_record:
        parts.append("it left no record")
    return "; ".join(parts)


def fault_of(row: NodeRow) -> str | None:
    """The first thing that makes it unhealthy."""
    return fault_line(row.findings[0]) if row.status == "unhealthy" else None


def without_standing_faults(row: NodeRow) -> NodeRow:
    findings = [finding for finding in row.findings if not finding.code.is_of_earlier_runs]
    if status_of(findings) != "healthy":
        return row
    gpus = [replace(gpu, status="healthy") for gpu in row.gpus]
    return replace(row, status="healthy", findings=findings, gpus=gpus)


def can_test_its_rails(row: NodeRow) -> bool:
    """Also if a fault stands, which that test may clear."""
    return without_standing_faults(row).status == "healthy"


def with_network(directory: SweepDirectory, rows: Sequence[NodeRow]) -> list[NodeRow]:
    """Each row, with what its node's network test has added."""
    if not directory.state.request.network:
        return list(rows)
    tested = {}
    if SweepDirectory.holds_a_sweep(directory.network_path):
        tested = {row.node: row for row in rows_of(SweepDirectory.open(directory.network_path))}
    accepted = {job.node for job in directory.state.jobs if job.accepted}

    def merged(row: NodeRow) -> NodeRow:
        if not (test := tested.get(row.node)):
            row, what = replace(row), "its rails have not been tested"
            return row.find(Code.NETWORK_INCOMPLETE, what) if can_test_its_rails(row) else row
        # The later run knows which of the node's own faults still stand.
        kept = [
            f
            for f in row.findings
            if not (is_whole(test) and f.code is Code.FAILED_EARLIER and f.check == "node")
        ]
        known = {(f.gpu_idx, f.code) for f in kept}
        findings = [*kept, *(f for f in test.findings if (f.gpu_idx, f.code) not in known)]
        row = replace(
            row,
            status=status_of(findings),
            findings=sorted(findings, key=Finding.rank),
            tested=[*row.tested, NETWORK],
            all_reduce_gbps=test.all_reduce_gbps,
            last_lines=row.last_lines or test.last_lines,
        )
        return without_standing_faults(row) if row.node in accepted else row

    return list(map(merged, rows))
