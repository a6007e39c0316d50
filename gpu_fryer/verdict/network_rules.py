"""What the results of `gpu-fryer network` mean for this node."""

from collections.abc import Iterator

from gpu_fryer.evidence.network_tally import NetworkTally
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident
from gpu_fryer.records.network_events import Ending, Rail, RailState, RailTest
from gpu_fryer.units import rate_text

# The worst first.
_FAULTS: dict[Ending, tuple[Code, str]] = {
    "wrong": (Code.NETWORK_MISMATCH, "gave wrong data"),
    "failed": (Code.NETWORK_FAILED, "failed"),
    "slow": (Code.SLOW_NETWORK, "was slow"),
}
CODES = {code for code, _ in _FAULTS.values()}
_MEANINGS: dict[RailState, str] = {
    "faulty": "It repeated with partners that passed their other tests, so this end is at fault",
    "not repeated": "That did not repeat with other partners, so no end is named",
    "fails everywhere": "It passed nowhere, so the cause may be a switch or a setting",
    "undecided": "The test cannot tell which end is at fault",
}
# This share has not been measured with our own load, so it only warns.
_WEAK_SHARE_OF_LINE_RATE = 0.6


def partner_of(test: RailTest, lone: bool) -> str:
    return f"rail {test.partner_rail}" if lone else test.partner


def detail_of(test: RailTest) -> str:
    if test.transfer.ending != "slow":
        return test.transfer.detail
    usual = rate_text(test.usual_bytes_per_s)
    return f"{rate_text(test.transfer.bytes_per_s)}, where {usual} is usual"


def _of_a_rail(
    rail: Rail, tests: list[RailTest], state: RailState, lone: bool
) -> Iterator[tuple[Code, str]]:
    bad = [test for ending in _FAULTS for test in tests if test.transfer.ending == ending]
    if state in _MEANINGS and bad:
        code, verb = _FAULTS[bad[0].transfer.ending]
        if state == "not repeated" and code is Code.SLOW_NETWORK:
            code = Code.WEAK_LINK
        elif state != "faulty":
            code = Code.NETWORK_UNDECIDED
        alike = [test for test in bad if test.transfer.ending == bad[0].transfer.ending]
        partners = ", ".join(dict.fromkeys(partner_of(test, lone) for test in alike))
        # Another node's name is left out where it would read as if that node were accused.
        whom = "" if state == "faulty" else f" with {partners}"
        yield code, f"{verb}{whom}: {detail_of(bad[0])}. {_MEANINGS[state]}"
    elif state != "passed":
        own = [test.transfer for test in tests if test.transfer.ending in ("bypassed", "not run")]
        code = (
            Code.RAIL_BYPASSED if own and own[0].ending == "bypassed" else Code.NETWORK_INCOMPLETE
        )
        causes = [each.detail for each in (*own, *(test.transfer for test in tests))]
        yield code, f"was not tested: {next(filter(None, causes), 'it had no partner')}"

    done = [test.transfer for test in tests if test.transfer.ending in ("passed", "slow")]
    if any(transfer.gpu_direct is False for transfer in done):
        yield Code.NO_GPU_DIRECT, "sent its data through host memory"
    if done and all(transfer.carried_bytes is None for transfer in done):
        yield Code.RAIL_UNPROVEN, "has no counter that shows whether it carried the data"
    best = max((transfer.bytes_per_s for transfer in done), default=0)
    if state == "passed" and rail.rdma and 8 * best < _WEAK_SHARE_OF_LINE_RATE * rail.gbps * 1e9:
        yield Code.WEAK_LINK, f"reached {rate_text(best)} of its {rail.gbps:g} Gb/s"


def incidents(tally: NetworkTally, lone: bool, stopped: bool) -> Iterator[Incident]:
    """If the run `stopped`, another finding already says why rails have no result."""
    rails = tally.joined.rails if tally.joined else []
    for rail in rails:
        if rail.name in tally.states or not stopped:
            state = tally.states.get(rail.name, "untested")
            for code, what in _of_a_rail(rail, tally.tests[rail.name], state, lone):
                yield Incident(None, code, f"rail {rail.name} {what}")
    if not rails and not stopped:
        yield Incident(None, Code.NETWORK_INCOMPLETE, "it has no rail to test: see --rails")
    elif tally.joined and 0 < len(rails) < tally.joined.usual_rails:
        what = f"it has {len(rails)} rail(s), and most nodes have {tally.joined.usual_rails}"
        yield Incident(None, Code.NETWORK_INCOMPLETE, what)
    if (last := tally.all_reduce) and (ending := last.transfer.ending) != "passed":
        code, verb = Code.NETWORK_UNDECIDED, "gave wrong data" if ending == "wrong" else "failed"
        if ending not in _FAULTS:
            code, verb = Code.NETWORK_INCOMPLETE, "was not completed"
        what = f"the all-reduce over {last.nodes} nodes {verb}: {last.transfer.detail}"
        yield Incident(None, code, what)
    if missing := tally.missing:
        what = f"{missing.count} node(s) never joined or were lost: {missing.names}"
        yield Incident(None, Code.NODES_MISSING, what)
