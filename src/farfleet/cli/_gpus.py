"""What `farfleet run` and `farfleet profile` share: the options that say which GPUs to use, and how."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import click

from ..running.machine import Machine
from ..running.narration import Narrator
from ..running.simulation import MOST_GPUS, simulated_machine
from . import _batches

_simulate = click.option(
    "--simulate",
    metavar="MODEL:N[,...]",
    help=f"Use simulated GPUs, such as A30:1 or H100-80GB:2,A30:1 (at most {MOST_GPUS}), and no real one. The tasks"
    " really run, but CUDA shows them no GPU. Their logs go to logs-YEAR-MONTH-DAY-simulated, and no time is kept.",
)
_no_mig = click.option("--no-mig", is_flag=True, help="Give each task a whole GPU, and change nothing on the GPUs.")
_step = click.option("--step", is_flag=True, help="Wait for Enter before each stage, such as switching MIG on.")


def options(command: Callable[..., None]) -> Callable[..., None]:
    return _simulate(_no_mig(_batches.allow(_step(command))))


def machine(simulate: str | None, allow: Sequence[str], narrator: Narrator) -> AbstractContextManager[Machine]:
    # An empty value, as from a shell variable that is not set, must be an error and not mean the real GPUs.
    if simulate is None:
        return nullcontext(Machine())
    if allow:
        raise click.UsageError("Leave out --allow with --simulate: a simulated GPU has no owner and needs no reset.")
    return simulated_machine(simulate, narrator)
