"""The summary on a terminal: the verdict, a row for each GPU, and the findings."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpu_fryer.checks import FIGURES
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output import summary
from gpu_fryer.output.screen.layout import STYLES, power
from gpu_fryer.output.text import figure, printable
from gpu_fryer.records.conclusions import Conclusion


def closing(conclusion: Conclusion, evidence: Evidence) -> Iterator[RenderableType]:
    results, _, verdict = conclusion
    banner = Text(summary.banner(verdict), f"{STYLES[verdict.status]} reverse")
    yield banner
    table = Table("", "Status", box=None, pad_edge=False)
    for heading in (
        "Power\nW",
        "Core\n°C",
        "Mem\n°C",
        *(f"{each.heading}\nGB/s" for _, each in FIGURES),
    ):
        table.add_column(heading, justify="right")
    for result, judged in zip(results.gpus, verdict.gpus, strict=True):
        table.add_row(
            summary.speed_line(result),
            Text(judged.status, STYLES[judged.status]),
            power(result.power_avg_w, result.power_limit_w),
            figure(result.burn_result.temp_max),
            figure(result.memory_temp_max),
            *summary.figure_cells(result),
        )
    if verdict.gpus:
        yield table
    yield from (
        Text(printable(line), "dim") for line in summary.context(conclusion, evidence, width=80)
    )
    for line in summary.findings(verdict):
        yield Text(printable(line), "" if line.startswith(" ") else "bold")
    if verdict.gpus and verdict.status != "healthy":
        yield banner  # the first has probably scrolled away
