"""The driver check's rules about which NVLinks are up, and about the NVSwitch fabric."""

import re

from gpu_fryer.checks.spec import RuleResults
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code

# These have NVLink only through a bridge, which a healthy card may lack.
_BRIDGED = re.compile(r"PCIE|NVL\b|RTX|QUADRO|TITAN|\bA[34]0\b", re.IGNORECASE)
# These are wired to each other in an uneven mesh, and a virtual machine may get a part of it.
_MESHED = re.compile(r"\b[PV]100\b")
# On a board with no switch, each GPU's links are shared evenly among the other three.
_SWITCHLESS_GPUS, _FULL_BOARD_GPUS = 4, 8


def fabric(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    if not gpu.driver.fabric_trouble:
        return
    state, detail = gpu.driver.fabric_trouble
    what = f"its NVLink fabric is {state}: {detail}"
    if evidence.just_booted:
        yield Code.FABRIC_NOT_READY, f"{what} (the node has only just booted)"
    else:
        yield Code.FABRIC_DOWN if state == "down" else Code.FABRIC_DEGRADED, what


def links(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    driver, info = gpu.driver, gpu.info
    if "nvlinks_up" not in driver.least or info.mig_parent:  # MIG turns NVLink off
        return
    # Fabric Manager trains the links, so until it is up they say nothing of the hardware.
    if driver.fabric == "down" and not driver.fabric_was_up:
        return
    up, most_up = driver.least["nvlinks_up"], driver.most["nvlinks_up"]
    peer_up, peer = max(
        ((o.driver.most.get("nvlinks_up", 0), o.index) for o in evidence.same_model(gpu)),
        default=(0, 0),
    )
    model_up, cards = reference_for(info).nvlinks, len(evidence.cards or evidence.gpus)
    if up < most_up:
        against, by_design = f"it had {most_up}", False
    elif up < peer_up:
        unbridged = not up and _BRIDGED.search(info.name or "")
        partial = info.virtualization and cards < (_FULL_BOARD_GPUS if up else _SWITCHLESS_GPUS)
        part_of_a_mesh = partial and _MESHED.search(info.name or "")
        against, by_design = f"GPU {peer} has {peer_up}", bool(unbridged or part_of_a_mesh)
    elif up < model_up:
        if info.virtualization and not up and cards == 1:  # it has nothing to be linked to
            return
        if not up and evidence.just_booted:  # an A100 does not report its fabric's state
            yield Code.FABRIC_NOT_READY, "none of its NVLinks is up (the node has only just booted)"
            return
        against = f"its model has {model_up}"
        by_design = bool(info.virtualization) and _part_of_a_board(gpu, up, model_up, cards)
    elif up and not model_up and (down := driver.least.get("nvlinks_down")):
        against, by_design = f"{down} more are down", True  # some models leave links unused
    else:
        return
    # With no switch between them, its links to a card in MIG mode are off too.
    beside_mig = any(other.info.mig_parent for other in evidence.gpus.values())
    what = f"{up} of its NVLinks are up, where {against}"
    yield Code.WEAK_LINK if by_design or beside_mig else Code.NVLINK_DOWN, what


def _part_of_a_board(gpu: GpuEvidence, up: int, model_up: int, cards: int) -> bool:
    """Whether a virtual machine may have been given its GPUs with just these links."""
    if gpu.driver.fabric:
        return False
    if not up:
        return cards < _FULL_BOARD_GPUS
    return cards < _SWITCHLESS_GPUS and up % (model_up // (_SWITCHLESS_GPUS - 1)) == 0
