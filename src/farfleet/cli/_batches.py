"""Options that the commands for batches share."""

from collections.abc import Callable
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.steps import COMMAND_OPT_INS

from ._ansible import ansible_options

FILE = click.Path(dir_okay=False, path_type=Path)
TASK_FILE = click.Path(readable=False, path_type=Path)
NOT_SIMULATED = "This command does not see runs with --simulate."

gantt = click.option("--gantt", type=FILE, help="Draw the planned and actual times in this .svg or .png file.")
allow = click.option(
    "--allow",
    multiple=True,
    type=click.Choice(COMMAND_OPT_INS),
    help="takeover: borrow a GPU that the inventory manages. gpu_reset: reset a GPU whose switch of MIG mode stays"
    " pending. Repeat the option for both.",
)


def choosing_batches(command: Callable[..., None]) -> Callable[..., None]:
    command = ansible_options("Act on this inventory's hosts instead of this machine.")(command)
    return click.option(
        "--workload", metavar="NAME", help="Only this workload, by the name that `farfleet status` shows."
    )(command)
