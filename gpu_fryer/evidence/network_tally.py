"""What `gpu-fryer network` has shown of this node's rails."""

from collections import defaultdict

from gpu_fryer.evidence.limits import MIN_SHARE_OF_USUAL
from gpu_fryer.records.network_events import (
    AllReduce,
    NetworkEvent,
    NetworkJoined,
    NodesMissing,
    RailResult,
    RailState,
    RailTest,
)


class NetworkTally:
    def __init__(self) -> None:
        self.joined: NetworkJoined | None = None
        self.missing: NodesMissing | None = None
        self.tests: defaultdict[str, list[RailTest]] = defaultdict(list)
        self.states: dict[str, RailState] = {}
        self.all_reduce: AllReduce | None = None

    def add(self, event: NetworkEvent) -> None:
        match event:
            case NetworkJoined():
                self.joined = event
            case NodesMissing():
                self.missing = event
            case RailTest():
                self.tests[event.rail].append(event)
            case RailResult():
                self.states[event.rail] = event.state
            case AllReduce():
                self.all_reduce = event

    @property
    def passed(self) -> dict[str, float]:
        """The best rate of each rail that passed."""
        return {
            name: max((test.transfer.bytes_per_s for test in self.tests[name]), default=0)
            for name, state in self.states.items()
            if state in ("passed", "not repeated")
        }

    @property
    def faulty(self) -> dict[str, float]:
        """The rate that each faulty rail has to reach again."""
        return {
            name: MIN_SHARE_OF_USUAL
            * max((t.usual_bytes_per_s for t in self.tests[name]), default=0)
            for name, state in self.states.items()
            if state == "faulty"
        }
