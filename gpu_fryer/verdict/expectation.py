"""A node as a description, and how it differs from the one that `--expect` gave. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from gpu_fryer.checks.node_rdma import judged_ports
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.description import Description, ExpectedGpu, ExpectedRails
from gpu_fryer.records.events import Incident, Run

_LINK_LAYERS = {"ib": "infiniband", "roce": "ethernet", "efa": "unknown"}  # as sysfs has them
# A link that is faster than described does no harm.
_AT_LEAST = ("pcie_generation", "pcie_width")


def _facts(gpu: GpuEvidence) -> dict[str, Any]:
    """By the keys of ExpectedGpu. A MIG slice gives those of its card."""
    info, sensors, state = gpu.info, gpu.sensors, gpu.driver.last
    under_load = sensors.usual_pcie if gpu.run.duration_s else None
    link = info.max_pcie and (under_load or info.max_pcie)
    return {
        "model": info.name and info.name.partition(" MIG ")[0],
        "vbios": info.vbios,
        "power_limit_w": sensors.stats["power_limit_w"].least,
        "ecc": state and state.ecc_on,
        "nvlinks": None if info.mig_parent or not state else state.nvlinks_up or 0,
        "pcie_generation": link and link.generation,
        "pcie_width": link and (under_load.width if under_load else sensors.widest_pcie or None),
    }


def _cards(evidence: Evidence) -> list[dict[str, Any]]:
    gpus = {
        gpu.info.mig_parent or gpu.info.uuid or gpu.index: gpu for gpu in evidence.gpus.values()
    }
    return list(map(_facts, gpus.values()))


def _rails(evidence: Evidence) -> Counter[tuple[str, float]]:
    active = (port for port in judged_ports(evidence) if port.active)
    return Counter((port.link_layer or "Unknown", port.gbps or 0) for port in active)


def describe(evidence: Evidence) -> Description:
    models: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for card in _cards(evidence):
        models[card.pop("model")].append(card)

    def value(cards: list[dict[str, Any]], key: str) -> Any:
        values = {card[key] for card in cards}
        if None in values or (key == "ecc" and len(values) > 1):
            return None
        return min(values) if len(values) == 1 or key in _AT_LEAST else sorted(values)

    count = sum(map(len, models.values()))
    whole = count == len(evidence.cards or ())
    return Description(
        gpu_count=len(evidence.cards) if evidence.cards else count,
        driver=evidence.driver_version,
        gpus=[
            ExpectedGpu(
                model=model,
                count=len(cards) if whole and len(models) > 1 else None,
                **{key: value(cards, key) for key in cards[0]},
            )
            for model, cards in models.items()
        ],
        rails=[
            ExpectedRails(count=count, link_layer=layer, gbps=gbps)
            for (layer, gbps), count in _rails(evidence).most_common()
        ],
    )


def _plain(value: object) -> object:
    return " ".join(value.lower().split()) if isinstance(value, str) else value


def _text(value: object) -> str:
    return (
        str(value).lower()
        if isinstance(value, bool)
        else str(value).removesuffix(".0" * isinstance(value, float))
    )


def _compare(gpu_idx: int | None, key: str, actual: Any, expected: Any) -> Iterator[Incident]:
    allowed = expected if isinstance(expected, list) else [expected]
    wanted = f"{' or '.join(map(_text, allowed))} is expected"
    if expected is None:
        return
    if actual is None:
        yield Incident(gpu_idx, Code.NOT_COMPARED, f"{key} could not be read, and {wanted}")
    elif actual < expected if key in _AT_LEAST else _plain(actual) not in map(_plain, allowed):
        yield Incident(gpu_idx, Code.UNEXPECTED, f"{key} is {_text(actual)}, and {wanted}")


def differences(evidence: Evidence, run: Run) -> Iterator[Incident]:
    # With no GPU at all, or before the first readings, other findings say what there is to say.
    if not (expected := run.expect) or (evidence.cards is None and not evidence.gpus):
        return
    cards = _cards(evidence)
    yield from _compare(None, "gpu_count", len(evidence.cards or cards), expected.gpu_count)
    yield from _compare(None, "driver", evidence.driver_version, expected.driver)
    for gpu in evidence.gpus.values() if expected.gpus else ():
        yield from _of_a_gpu(gpu, expected.gpus, evidence)
    for each in expected.gpus if len(cards) == len(evidence.cards or cards) else ():
        count = sum(_is_of_model(card, each) for card in cards)
        yield from _compare(None, f"the count of {each.model or 'GPUs'}", count, each.count)

    ports = evidence.node.parts.get("RDMA ports")
    rails = Counter[tuple[object, float]]()
    for (layer, gbps), count in _rails(evidence).items():
        rails[_plain(layer), gbps] += count
    for rail in expected.rails:
        layer = str(_plain(rail.link_layer))
        known = ports and ports.outcome in ("read", "absent")
        key = f"the count of active {rail.link_layer} ports at {rail.gbps:g} Gb/s"
        actual = rails[_LINK_LAYERS.get(layer, layer), rail.gbps] if known else None
        for found in _compare(None, key, actual, rail.count):
            others = [p for p in judged_ports(evidence) if not p.active or p.gbps != rail.gbps]
            states = (
                f"{p.name} {f'{p.gbps:g} Gb/s' if p.active and p.gbps else p.state}"
                for p in others[:16]
            )
            found.message += f" (others: {', '.join(states)})" if others else ""
            waiting = sum(port.waits_for_the_subnet_manager for port in others)
            if actual is not None and actual < rail.count:
                found.code = Code.RAIL_NOT_ACTIVE if actual + waiting >= rail.count else found.code
                found.code = Code.RAIL_NOT_READY if evidence.just_booted else found.code
            yield found


def _is_of_model(facts: dict[str, Any], expected: ExpectedGpu) -> bool:
    return expected.model is None or _plain(expected.model) == _plain(facts["model"])


def _of_a_gpu(gpu: GpuEvidence, kinds: list[ExpectedGpu], evidence: Evidence) -> Iterator[Incident]:
    facts = _facts(gpu)
    if not (expected := next((each for each in kinds if _is_of_model(facts, each)), None)):
        yield from _compare(gpu.index, "model", facts["model"], [each.model for each in kinds])
        return
    links_may_be_off = gpu.info.mig_parent or (gpu.driver.fabric == "down")
    if links_may_be_off or (evidence.just_booted and not facts["nvlinks"]):
        del facts["nvlinks"]
    for key, actual in facts.items():
        yield from _compare(gpu.index, key, actual, getattr(expected, key))
