"""What `gpu-fryer network` has shown of this node's rails."""

from collections import defaultdict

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

    def rails(self, *states: RailState) -> list[str]:
        """As a scope names them."""
        return [f"rail {name}" for name, state in self.states.items() if state in states]
