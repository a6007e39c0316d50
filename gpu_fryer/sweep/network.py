"""`sweep --network`: a job on each node that has passed, so that partitions do not matter."""

from msgspec.structs import replace

from gpu_fryer import hostlist
from gpu_fryer.fleet.view import Fleet, summarize
from gpu_fryer.network.placement import Address, port_for
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.sweep import draining, outcome, planning
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.launcher import Launcher
from gpu_fryer.sweep.progress import OnlyNotes, SweepProgress

# The nodes that have started are idle while they wait for the others.
_MAX_WAIT_S = 300
_START_SKEW_S = 30


def burn_and_test(directory: SweepDirectory, progress: SweepProgress, drain: bool) -> Fleet:
    fleet, state = Launcher(directory, progress, drain).run(), directory.state
    passed = [row.node for row in fleet.rows if outcome.can_test_its_rails(row)]
    ended = all(job.over for job in state.jobs) and not directory.cancelled.exists()
    if state.request.network and ended and passed:
        progress.note(f"testing the network of {hostlist.fold(passed)}")
        try:
            Launcher(_open(directory, passed), OnlyNotes(json=False, redraws=False)).run()
        except slurm.SlurmError as error:
            progress.note(f"Slurm does not answer: {error}")
    rows = outcome.with_network(directory, fleet.rows)
    if drain and state.request.network:
        jobs = {job.node: job for job in state.jobs}
        draining.drain([row for row in rows if row.node in passed], jobs, progress.note)
        directory.save()
    return summarize(rows)


def _open(directory: SweepDirectory, names: list[str]) -> SweepDirectory:
    if SweepDirectory.holds_a_sweep(path := directory.network_path):
        return planning.resume(path, [], [], {}, rerun=False)
    known, burn = slurm.nodes(), directory.state.request
    first = next((name for name in names if name in known and known[name].is_free), names[0])
    run_id, wait_s = f"{directory.state.name}-{path.name}", min(burn.wait_s, _MAX_WAIT_S)
    words = [
        f"--nodes={first},{hostlist.fold(names)}",
        f"--rendezvous={Address(slurm.address_of(first), port_for(run_id))}",
        f"--run-id={run_id}",
        f"--join-wait={wait_s + _START_SKEW_S:.0f}",
        *([f"--rails={','.join(burn.rails)}"] if burn.rails else []),
        *burn.node_options,
    ]
    request = replace(
        burn,
        subcommand="network",
        burn=words,
        duration_s=round(wait_s),
        wait_s=wait_s,
        paths={flag: path for flag, path in burn.paths.items() if flag == "--state-dir"},
        network=False,
        expect=None,
        seed=None,
        time=None,
        max_nodes=None,
    )
    return planning.start(path, names, request, known)
