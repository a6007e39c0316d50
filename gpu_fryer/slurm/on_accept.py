"""The part of `accept` that runs on a node that has passed: clearing its earlier faults."""

from collections.abc import Iterable
from pathlib import Path

from gpu_fryer.slurm import drain_policy, probes
from gpu_fryer.slurm.drain_policy import REASON_PREFIX
from gpu_fryer.state import clearing
from gpu_fryer.state.history import History
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.verdict.standing_faults import Standing


def clear_earlier_faults(reason: str, burn_dirs: Iterable[str], simulated: bool) -> str | None:
    """In the hook's state folder and the burn's. Returns why the node must stay drained."""
    for state_dir in (None, *burn_dirs):
        evidence = probes.status(state_dir).evidence
        if not (run := evidence.run) or not run.state_dir or (simulated and not run.simulated):
            continue
        for index, gpu in evidence.gpus.items():
            last = gpu.last_burn
            if last and last.faults and Standing(last.faults, last.bit_error_runs).must_be_replaced:
                return f"GPU {index} had bit errors in two runs: replace it, or run gpu-fryer clear"
        store = Store(Path(run.state_dir), run.simulated)
        last_burns, history = LastBurns(store, run.host), History(store)
        known = [str(index) for index, gpu in evidence.gpus.items() if gpu.info.uuid]
        try:
            targets = [*clearing.gpu_targets(known, evidence, store)]
            for target in (*targets, *clearing.node_targets(evidence, last_burns)):
                clearing.clear(
                    target._replace(remembers_bit_errors=True), reason, last_burns, history
                )
        except OSError as error:
            return f"{store.folder} cannot be changed ({error.strerror}): run accept as root"
    after = probes.status()
    faults = [finding for finding in after.findings if finding.severity == "unhealthy"]
    why = drain_policy.unfit(faults, after.mark, probes.cuda_starts)
    return why.reason.removeprefix(REASON_PREFIX) if why else None
