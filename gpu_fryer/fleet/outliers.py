"""Findings from comparing nodes. Bad nodes cannot move the median that they are compared with."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from statistics import median

from gpu_fryer.evidence import limits
from gpu_fryer.fleet.measures import SETTINGS, measure
from gpu_fryer.fleet.rows import NETWORK, TEMPERATURE, TFLOPS, NodeRow
from gpu_fryer.records.codes import Code

Found = Iterator[tuple[NodeRow, Code, str]]

# The median absolute deviation of normal values, in standard deviations.
_MAD = 0.6745
_ODD = {"driver": Code.ODD_DRIVER, "VBIOS": Code.ODD_VBIOS, "power limit": Code.ODD_POWER_LIMIT}


def outliers(rows: Sequence[NodeRow]) -> Found:
    yield from _by_figures(rows)
    yield from _by_settings(rows)
    yield from _by_gpu_count(rows)
    yield from _without_a_burn(rows)


def _by_figures(rows: Sequence[NodeRow]) -> Found:
    """A node counts as the median of its GPUs, and of those only that passed its own rules."""
    cohorts: defaultdict[tuple[Hashable, str], list[tuple[NodeRow, float]]] = defaultdict(list)
    for row in rows:
        own: defaultdict[tuple[Hashable, str], list[float]] = defaultdict(list)
        for gpu in row.gpus:
            # A part of a card has neighbours that it cannot see.
            if gpu.status == "healthy" and gpu.name and gpu.virtualization not in ("mig", "vgpu"):
                kind = row.kind_of(gpu)
                for name, value in gpu.figures.items():
                    own[kind, name].append(value)
        for key, values in own.items():
            cohorts[key].append((row, median(values)))

    for (_, name), nodes in cohorts.items():
        if len({row.node for row, _ in nodes}) < limits.MIN_FLEET_NODES:
            continue
        usual = median(value for _, value in nodes)
        deviation = median(abs(value - usual) for _, value in nodes) / _MAD
        for row, value in nodes:
            far = abs(value - usual) > limits.FLEET_DEVIATIONS * deviation
            if far and (code := _code(row, name, value, usual)):
                title, unit, _ = measure(name)
                against = f"the median of {len(nodes)} like nodes is {usual:.1f}"
                yield row, code, f"{title}: its GPUs' median is {value:.1f} {unit}, and {against}"


def _code(row: NodeRow, name: str, value: float, usual: float) -> Code | None:
    if name == TEMPERATURE:
        return Code.HOTTER_THAN_FLEET if value >= usual + limits.FLEET_CELSIUS else None
    if value >= usual * (1 - measure(name).shortfall):
        return None
    past_tolerance = value < usual * (1 - (row.tflops_tolerance or 0) / 100)
    return Code.SLOW_NODE if name.endswith(TFLOPS) and past_tolerance else Code.SLOWER_THAN_FLEET


def _by_settings(rows: Sequence[NodeRow]) -> Found:
    for setting, read in SETTINGS.items():
        models: defaultdict[Hashable, list[tuple[NodeRow, set[str]]]] = defaultdict(list)
        for row in rows:
            own: defaultdict[Hashable, set[str]] = defaultdict(set)
            for gpu in row.gpus:
                if gpu.name and (value := read(row, gpu)):
                    own[gpu.name, row.simulated].add(value)
            for model, values in own.items():
                models[model].append((row, values))

        for nodes in models.values():
            usual, count = Counter(v for _, values in nodes for v in values).most_common(1)[0]
            if len(nodes) < limits.MIN_FLEET_NODES or count < limits.FLEET_MAJORITY * len(nodes):
                continue
            for row, values in nodes:
                if odd := ", ".join(sorted(values - {usual})):
                    against = f"{count} of {len(nodes)} nodes of its model have {usual}"
                    yield row, _ODD[setting], f"it has {setting} {odd}, and {against}"


def _by_gpu_count(rows: Sequence[NodeRow]) -> Found:
    """A node's runs count together, as each may have covered only the GPUs of one job."""
    models: defaultdict[Hashable, defaultdict[str, set[str | None]]]
    models = defaultdict(lambda: defaultdict(set))
    for row in rows:
        for gpu in row.gpus if row.duration_s else ():
            if gpu.name and gpu.virtualization != "mig":
                models[gpu.name, row.simulated][row.node].add(gpu.pci_address or gpu.uuid)
    short = {}
    for nodes in models.values():
        counts = Counter(map(len, nodes.values()))
        usual = max(counts, key=lambda count: (counts[count], count))
        for node, cards in nodes.items():
            if len(cards) < usual:
                against = f"{counts[usual]} of {len(nodes)} nodes of its model have {usual}"
                short[node] = len(cards), f"{len(cards)} GPU(s) were tested, and {against}"
    for row in rows:
        if row.node in short and row.status == "healthy" and row.precedence:
            count, message = short[row.node]
            has_mig = any(gpu.virtualization == "mig" for gpu in row.gpus)
            if not has_mig and not 0 < row.precedence.expect_gpus <= count:
                yield row, Code.FEWER_GPUS, message


def _without_a_burn(rows: Sequence[NodeRow]) -> Found:
    burned = {(row.node, gpu.uuid) for row in rows if row.duration_s for gpu in row.gpus}
    for row in rows:
        if (
            row.duration_s == 0
            and NETWORK not in row.tested
            and any((row.node, gpu.uuid) not in burned for gpu in row.gpus)
        ):
            yield row, Code.NO_BURN, "there is only the output of status, which tests nothing"
