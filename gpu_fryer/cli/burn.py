"""`gpu-fryer [DURATION]`."""

import os
import random
from typing import Any, get_args

import click

from gpu_fryer import __version__
from gpu_fryer.checks import DEFAULT_CHECKS, SPECS
from gpu_fryer.cli import arguments
from gpu_fryer.cli.options import (
    HELP,
    flag,
    node_options,
    print_error,
    run_of,
    settings_of,
    value,
)
from gpu_fryer.cli.outputs import (
    file_options,
    file_sinks,
    record_option,
    record_sinks,
    require_distinct,
    stdout_sink,
    uses_screen,
    verdict_file_option,
)
from gpu_fryer.errors import BadCommand
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.output.one_line import VerdictFile
from gpu_fryer.output.state_writer import StateWriter
from gpu_fryer.planning.schedule import Schedule, make_schedule
from gpu_fryer.planning.settings import Injection, SensorFault, Settings
from gpu_fryer.records.events import DEFAULT_TOLERANCE, Precision
from gpu_fryer.state.store import store_for
from gpu_fryer.supervision.burn_run import BurnRun
from gpu_fryer.supervision.supervisor import supervise


@click.command(context_settings=HELP)
@click.argument("duration", type=arguments.duration, default="60", envvar="GPU_FRYER_DURATION")
@flag("--use-bf16", "Burn in BF16: the default, or FP16 below compute capability 8.0.")
@flag("--use-fp8", "Burn in FP8, from compute capability 8.9. Several precisions take turns.")
@flag("--use-fp32", "Burn in FP32, as TF32 where the GPU has it.")
@value(
    "--checks",
    "LIST",
    arguments.checks,
    f"Any of: {', '.join(arguments.CHECKS)}. The default is {','.join(DEFAULT_CHECKS)}.",
    default="default",
)
@value(
    "--tflops-tolerance",
    "PERCENT",
    arguments.percent,
    "How far below the best GPU of the same model still passes.",
    default=f"{DEFAULT_TOLERANCE:g}",
)
@value("--min-tflops", "X", arguments.tflops, "A slower GPU is unhealthy.")
@value("--memory", "SIZE", arguments.memory, "Per GPU: a share, or as in 20G.", default="90%")
@value("--host-memory", "SIZE", arguments.size, "A host memory limit that gpu-fryer cannot see.")
@flag("--allow-busy", "Also burn GPUs that another job is using.")
@value("--seed", "N", click.IntRange(0, 2**33), "Repeat the operands of an earlier run.")
@flag("--same-seed", "Use that seed for all operands, to repeat one case.")
@record_option
@file_options
@verdict_file_option
@flag("--skip-busy", "If any GPU is in use, test nothing and exit 75.")
@flag("--quiet", "Print only if something is wrong.")
@node_options
@value(
    "--inject",
    "GPU:FAULT[@SECONDS]",
    arguments.injections,
    f"Inject a fault; repeatable: {', '.join(arguments.FAULTS)}.",
    multiple=True,
)
@click.version_option(__version__, "-V", "--version", message="%(prog)s %(version)s")
def command(**options: Any) -> int:
    """Load every GPU for DURATION (60, 90s, 10m, 1h30m; at least 10 s), check every result, and say
    which GPUs are healthy.

    \b
    Exit codes: 0 healthy, 1 unhealthy, 2 bad command, 3 inconclusive, 75 skipped.
    Each option can also be set as GPU_FRYER_<NAME>.

    \b
    gpu-fryer status         The driver's view and the last verdict, with no load
    gpu-fryer network        Test the rails between nodes
    gpu-fryer describe       Print this node's description, for --expect
    gpu-fryer history        Each GPU's past runs
    gpu-fryer clear GPU      Clear a repaired GPU's standing faults
    gpu-fryer report RECORD  Judge a saved run, or a fleet's
    gpu-fryer sweep          Burn many nodes through Slurm
    gpu-fryer accept         Burn drained nodes, and return those that pass to service
    gpu-fryer cancel DIR     Cancel a sweep's jobs
    """
    settings = settings_for(options)
    run, dispatcher = settings.run, Dispatcher(hold_warnings=uses_screen(options))
    # A read-only root has no default state directory, and --quiet says so only if the run fails.
    unsaid: list[str] = []
    warn = unsaid.append if options["quiet"] and not settings.state_dir_named else dispatcher.warn
    dispatcher.sinks += record_sinks(options, settings, dispatcher.warn, warn)
    if store := store_for(settings.state_dir, run):
        dispatcher.sinks.append(StateWriter(store, run.host, warn))
    dispatcher.sinks += [
        stdout_sink(options, dispatcher.warn),
        *file_sinks(options, dispatcher.warn, live=True),
    ]
    if options["verdict_file"]:
        dispatcher.sinks.append(VerdictFile(options["verdict_file"], dispatcher.warn))
    verdict = supervise(BurnRun, settings, dispatcher)
    for message in unsaid if verdict.status != "healthy" and not verdict.skipped else ():
        print_error(f"warning: {message}")
    return verdict.exit_code


def _require_possible(injection: Injection, options: dict[str, Any], schedule: Schedule) -> None:
    fault = injection.fault
    needed = next((name for name, spec in SPECS.items() if fault in (name, *spec.injections)), None)
    if injection.at_s >= options["duration"]:
        raise BadCommand(f"--inject {injection} falls after the end of the burn")
    if fault in get_args(SensorFault) and not options["simulate"]:
        raise BadCommand(f"--inject {injection} is a sensor fault, and needs --simulate")
    if needed and needed not in options["checks"].chosen:
        raise BadCommand(f"--inject {injection} needs {needed} among the --checks")
    last_s = (schedule.rounds - 1) * schedule.round_s + schedule.burn_s
    if needed in schedule.check_s and injection.at_s > last_s:
        raise BadCommand(f"--inject {injection} may miss that check: give at most @{last_s:g}")


def settings_for(options: dict[str, Any]) -> Settings:
    require_distinct(*(options[name] for name in ("record", "html", "prometheus", "verdict_file")))
    schedule = make_schedule(options["duration"], options["checks"].chosen)
    injections = [injection for given in options["inject"] for injection in given]
    for injection in injections:
        _require_possible(injection, options, schedule)
    for one, other in (("quiet", "json"), ("skip_busy", "allow_busy")):
        if options[one] and options[other]:
            raise BadCommand(f"--{one} and --{other} contradict each other".replace("_", "-"))
    if options["same_seed"] and options["seed"] is None:
        raise BadCommand("--same-seed needs --seed")
    if options["min_tflops"] and "burn" not in options["checks"].chosen:
        raise BadCommand("--min-tflops needs burn among the --checks")
    run = run_of(
        options,
        duration_s=options["duration"],
        checks=options["checks"].chosen,
        named_checks=options["checks"].named,
        rounds=schedule.rounds + bool(schedule.preview_at_s),
        burn_s=round(schedule.rounds * schedule.burn_s, 1),
        seed=random.getrandbits(31) if options["seed"] is None else options["seed"],
        same_seed=options["same_seed"],
        injected=[str(injection) for injection in injections],
        tflops_tolerance=options["tflops_tolerance"],
        min_tflops=options["min_tflops"],
        peer_to_peer_off=os.environ.get("NCCL_P2P_DISABLE") == "1"
        or os.environ.get("NCCL_P2P_LEVEL", "").upper() in ("LOC", "0"),
    )
    return settings_of(
        options,
        run,
        precisions=[name for name in get_args(Precision) if options.get(f"use_{name}")],
        skip_busy=options["skip_busy"],
        allow_busy=options["allow_busy"],
        memory=options["memory"],
        host_memory_bytes=options["host_memory"],
        injections=injections,
    )
