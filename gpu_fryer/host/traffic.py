"""How much a rail has sent, by its own counter."""

import psutil

from gpu_fryer.host import sysfs
from gpu_fryer.records.network_events import Rail


def sent_bytes(rail: Rail, root: str) -> int | None:
    if not rail.rdma:
        counters = psutil.net_io_counters(pernic=True).get(rail.name)
        return counters.bytes_sent if counters else None
    device, _, number = rail.name.partition(":")
    port = f"{root}/sys/class/infiniband/{device}/ports/{number}"
    if (words := sysfs.number(f"{port}/counters/port_xmit_data")) is not None:
        return None if words == 2**32 - 1 else 4 * words  # a 32-bit counter sticks when it is full
    return sysfs.number(f"{port}/hw_counters/tx_bytes")  # EFA
