"""The part of `accept` that runs on a node that has passed: clearing its standing faults."""

from collections.abc import Callable
from pathlib import Path

from gpu_fryer import hostlist
from gpu_fryer.logs.reader import Reader
from gpu_fryer.output.text import full_uuid
from gpu_fryer.slurm import drain_policy, probes
from gpu_fryer.state import clearing
from gpu_fryer.state.store import Store
from gpu_fryer.verdict.standing_faults import Standing


def clear_standing_faults(
    records: Path, node: str, user: str, say: Callable[[str], None]
) -> str | None:
    """Those of the GPUs that passed, in the hook's state directory and the burn's. Returns why the
    node must stay drained."""
    attempts = (path for path in records.iterdir() if path.name.rsplit(".", 2)[0] == node)
    record = max(attempts, key=lambda path: hostlist.natural(path.name))
    with record.open("rb") as file:
        burn = next(Reader(str(record)).runs(file)).evidence
    passed = {gpu.info.uuid for gpu in burn.gpus.values()}
    reason = f"{user} accepted the node after the burn in {record}"
    for state_dir in dict.fromkeys([None, burn.run.state_dir if burn.run else None]):
        now = probes.status(state_dir).evidence
        if (
            not (burn.run and now.run and now.run.state_dir)
            or burn.run.simulated > now.run.simulated
        ):
            continue
        gpus = [gpu for gpu in now.gpus.values() if gpu.info.uuid in passed]
        for gpu in gpus:
            last = gpu.last_burn
            if last and last.faults and Standing(last.faults, last.bit_error_runs).must_be_replaced:
                return f"GPU {gpu.index} had bit errors in two runs: replace it, or clear it"
        store = Store(Path(now.run.state_dir), now.run.simulated)
        try:
            clearer = clearing.Clearer(store, now, reason, passed=burn.run)
            targets = [*clearing.gpu_targets([str(gpu.index) for gpu in gpus], now, store)]
            whole_node = len(gpus) == len(now.gpus)
            for target in [*targets, *(clearer.node_targets() if whole_node else [])]:
                if codes := clearer.gpu(target):
                    say(f"cleared {', '.join(codes)} on {full_uuid(target.uuid)}")
            if whole_node and (codes := clearer.node()):
                say(f"cleared {', '.join(codes)} on the node")
        except OSError as error:
            return f"{store.directory} cannot be changed ({error.strerror}): run accept as root"
    after = probes.status()
    faults = [finding for finding in after.findings if finding.severity == "unhealthy"]
    why = drain_policy.unfit(faults, after.mark, probes.cuda_starts)
    return why.reason.removeprefix(drain_policy.REASON_PREFIX) if why else None
