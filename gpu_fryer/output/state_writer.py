"""Updating the stored state while a burn runs, as a fault can take the whole node down."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gpu_fryer.checks.driver import LIFETIME_COUNTERS
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.output.sink import Sink, Warn
from gpu_fryer.records.conclusions import Conclusion, Verdict
from gpu_fryer.records.events import FaultSeen, Gpu, KnownNode, Observation, Progress
from gpu_fryer.state.history import History, history_entry_of
from gpu_fryer.state.known_node import NodeState
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.verdict import node_faults
from gpu_fryer.verdict.judge import conclude
from gpu_fryer.verdict.standing_faults import Outcome, outcome_of

# Faults are entered as they are seen, and anything else this often.
_EVERY_S = 5


def _has_news(verdict: Verdict, evidence: Evidence) -> bool:
    stored = any(f.gpu_idx is None and f.code in node_faults.STORED for f in verdict.findings)
    return bool(evidence.node.parts or evidence.node.known != KnownNode() or stored)


def _node_entry(store: Store, verdict: Verdict, evidence: Evidence) -> Callable[[], None]:
    """The job that writes it. The run goes on meanwhile, so the job does not use the evidence."""
    update, cards = node_faults.update_of(verdict.findings, evidence), evidence.cards
    run = evidence.run
    assert run
    return lambda: NodeState(store, run, cards).update(
        lambda old: replace(old, known=update.applied_to(old.known))
    )


class NodeWriter(Sink):
    """For a run that burns nothing, and so changes only the node's entry."""

    def __init__(self, store: Store, warn: Warn, close_timeout_s: float) -> None:
        super().__init__(f"the node's entry in {store.directory}", warn)
        self._store, self.close_timeout_s = store, close_timeout_s

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        if _has_news(conclusion.verdict, evidence):
            self.submit(_node_entry(self._store, conclusion.verdict, evidence))


class StateWriter(Sink):
    close_timeout_s = 10.0

    def __init__(self, store: Store, host: str, warn: Warn) -> None:
        super().__init__(f"the last verdicts in {store.directory}", warn)
        self._store = store
        self._last_burns, self._history = LastBurns(store, host), History(store)
        self._entered: dict[int, object] = {}
        self._warned = self._cards_entered = False

    def notice(self, event: Observation, evidence: Evidence) -> None:
        due = isinstance(event, Progress) and event.second % _EVERY_S == 1
        if not (due or isinstance(event, FaultSeen) or evidence.ended):
            return
        verdict, points = conclude(evidence).verdict, []
        for judged in verdict.gpus:
            gpu = evidence.gpus[judged.gpu_idx]
            outcome = outcome_of(gpu, verdict.findings, evidence)
            key = (outcome.status, [fault.code for fault in outcome.faults], evidence.ended)
            # A GPU that was left alone, and that showed no fault, keeps its last verdict.
            tested = gpu.setup or outcome.faults or outcome.obstacle
            if judged.uuid and tested and self._entered.get(judged.gpu_idx) != key:
                self._entered[judged.gpu_idx] = key
                most = gpu.driver.most
                counters = {name: most[name] for name in LIFETIME_COUNTERS if name in most}
                self._attempt(
                    partial(self._last_burns.enter, gpu.info, outcome, gpu.run.record, counters)
                )
                status = "unhealthy" if outcome.faults else judged.status
                points.append((judged.uuid, history_entry_of(gpu, status, verdict.findings)))
            elif not judged.uuid and outcome.faults and self._entered.get(judged.gpu_idx) != key:
                self._entered[judged.gpu_idx] = key
                infos = [each.info for each in evidence.gpus.values()]
                self._attempt(partial(self._enter_unidentified, gpu, outcome, infos))
        if points and evidence.cards is not None and not self._cards_entered:
            self._cards_entered = True
            self._attempt(partial(self._last_burns.enter_cards, evidence.cards))
        if _has_news(verdict, evidence):
            self._attempt(_node_entry(self._store, verdict, evidence))
        for uuid, point in points:  # after all the verdicts, which matter more if time runs out
            self._attempt(partial(self._history.enter, uuid, point))

    def _enter_unidentified(self, gpu: GpuEvidence, outcome: Outcome, infos: list[Gpu]) -> None:
        """A dead card gives no UUID. It is known if the last burn had just that many more cards."""
        uuids = self._last_burns.unidentified({info.mig_parent or info.uuid for info in infos})
        if len(uuids) == len(unknown := [info.index for info in infos if not info.uuid]):
            info = replace(gpu.info, uuid=uuids[unknown.index(gpu.index)])
            self._last_burns.enter(info, outcome, gpu.run.record, {})

    def _attempt(self, job: Callable[[], None]) -> None:
        """One GPU's unwritable file must not cost the others their entries."""

        def guarded() -> None:
            try:
                job()
            except OSError as error:
                if not self._warned:
                    self._warned = True
                    self._failed(error)

        self.submit(guarded)
