"""Each check's spec and rules, in a module of its own. The GPU's part is in the kernels' checks."""

from gpu_fryer.checks import (
    arithmetic,
    burn,
    driver,
    fabric,
    host_link,
    march,
    memory,
    node,
    peer_link,
    pulse,
    sm,
    training,
)
from gpu_fryer.checks.spec import CheckSpec
from gpu_fryer.records.events import Check

# In the order of `Check`.
SPECS: dict[Check, CheckSpec] = {
    module.SPEC.name: module.SPEC
    for module in (
        burn,
        memory,
        arithmetic,
        host_link,
        peer_link,
        driver,
        node,
        fabric,
        pulse,
        march,
        sm,
        training,
    )
}
DEFAULT_CHECKS = [name for name, spec in SPECS.items() if spec.default]
STATUS_CHECKS = [name for name, spec in SPECS.items() if not spec.puts_load]
FIGURES = [(name, figure) for name, spec in SPECS.items() for figure in spec.figures]
# What a worker does whenever it has no other check to run.
BACKGROUND_CHECK = burn.SPEC.name
