"""The results of `gpu-fryer network` as text."""

from collections.abc import Iterator

from gpu_fryer.evidence.network_tally import NetworkTally
from gpu_fryer.records.network_events import RailTest
from gpu_fryer.units import rate_text, size_text
from gpu_fryer.verdict.network_rules import detail_of


def round_line(test: RailTest) -> str:
    transfer = test.transfer
    what = rate_text(transfer.bytes_per_s) if transfer.ending == "passed" else detail_of(test)
    partner = f"{test.partner} ({test.partner_rail})"
    return f"Round {test.round}, rail {test.rail} with {partner}: {transfer.ending}, {what}"


def lines(tally: NetworkTally) -> Iterator[str]:
    for name, state in tally.states.items():
        done = [test.transfer for test in tally.tests[name] if test.transfer.bytes_per_s]
        line = f"Rail {name}: {state}"
        if best := max(done, key=lambda transfer: transfer.bytes_per_s, default=None):
            checked = size_text(int(sum(transfer.checked_bytes for transfer in done)))
            line += f", {rate_text(best.bytes_per_s)}, {checked} checked"
            compared = any(test.usual_bytes_per_s for test in tally.tests[name])
            line += "" if compared else ", speed not compared (there was no other pair)"
            line += ", with GPUDirect" * bool(best.gpu_direct)
        yield line
    if (last := tally.all_reduce) and last.transfer.ending == "passed":
        over = f"{last.nodes} nodes ({last.ranks} ranks)"
        rate = last.transfer.bytes_per_s
        yield f"All-reduce over {over}: bus bandwidth {rate / 1e9:.3g} GB/s ({rate_text(rate)})"
