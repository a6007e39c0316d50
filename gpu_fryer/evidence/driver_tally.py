"""What the driver has said of one GPU over a run."""

import math

from msgspec.structs import asdict

from gpu_fryer.evidence.limits import XID_EXCUSE_S
from gpu_fryer.evidence.tallies import Growth
from gpu_fryer.records.events import DriverState, FabricState


class DriverTally:
    """Each field's first, least and greatest value. A field that was never read is absent."""

    def __init__(self) -> None:
        self.last: DriverState | None = None
        self.first: dict[str, int] = {}
        self.least: dict[str, int] = {}
        self.most: dict[str, int] = {}
        self._growth: dict[str, Growth] = {}
        self.recovery_action: str | None = None
        self.fabric: FabricState | None = None
        self.fabric_was_up = False
        self.fabric_trouble: tuple[FabricState, str | None] | None = None
        """The last state other than up, with its detail."""
        self.xids: set[int] = set()
        self.undisturbed_xids: dict[int, int] = {}
        """Those that nobody else can have caused, with the second in which each first came."""
        self._disturbed_at = -math.inf

    def add_xid(self, xid: int, second: int) -> None:
        self.xids.add(xid)
        if second - self._disturbed_at > XID_EXCUSE_S:
            self.undisturbed_xids.setdefault(xid, second)

    def disturb(self, second: int) -> None:
        """Another job was on the GPU, or its worker was ended in mid-flight."""
        self._disturbed_at = second
        self.undisturbed_xids = {
            xid: at for xid, at in self.undisturbed_xids.items() if second - at > XID_EXCUSE_S
        }

    def add(self, state: DriverState, second: int, booting: bool) -> None:
        # Links that come up, and a fabric that registers, soon after boot were no fault.
        if booting and state.fabric == "up" and not self.fabric_was_up:
            self.fabric_trouble = None
        if booting and (state.nvlinks_up or 0) > self.most.get("nvlinks_up", 0):
            self.least.pop("nvlinks_up", None)
        self.fabric_was_up |= state.fabric == "up"
        self.last, self.fabric = state, state.fabric or self.fabric
        if state.fabric and state.fabric != "up":
            self.fabric_trouble = state.fabric, state.fabric_detail
        if self.recovery_action in (None, "none"):
            self.recovery_action = state.recovery_action or self.recovery_action
        for name, value in asdict(state).items():
            if isinstance(value, int):
                self.first.setdefault(name, value)
                self.least[name] = min(value, self.least.get(name, value))
                self.most[name] = max(value, self.most.get(name, value))
                # A total over links falls and rises again if one of them does not answer once.
                self._growth.setdefault(name, Growth(value)).add(self.most[name], second)

    def growth(self, name: str) -> Growth | None:
        return growth if (growth := self._growth.get(name)) and growth.total else None
