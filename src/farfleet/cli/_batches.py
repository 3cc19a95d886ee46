"""Options that the commands for batches share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ._ansible import ansible_options

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
TASK_FILE = click.Path(readable=False, path_type=Path)

gantt = click.option("--gantt", type=FILE, help="Write planned against actual to this .svg or .png file.")
allow = click.option(
    "--allow",
    multiple=True,
    type=click.Choice(["takeover", "gpu_reset"]),
    help="Borrow a GPU that has an owner, or reset one whose MIG mode stays pending.",
)


def choosing_batches(command: Callable[..., None]) -> Callable[..., None]:
    command = ansible_options("Ask its hosts, not this machine.")(command)
    return click.option("--workload", metavar="NAME", help="Only this workload.")(command)


def using_gpu(command: Command) -> Command:
    command = click.option("--step", is_flag=True, help="Wait for Enter between stages.")(command)
    command = allow(command)
    return click.option("--no-mig", is_flag=True, help="Use whole cards, and change nothing on them.")(command)
