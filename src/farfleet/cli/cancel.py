"""`farfleet cancel`."""

import click

from ..inventory.options import AnsibleOptions
from ..running import earlier, nodes
from . import _batches
from ._help import examples


@click.command(
    "cancel",
    short_help="End queued and running tasks.",
    epilog=examples("sudo farfleet cancel", "farfleet cancel -i inventory --workload nightly 'train-*'"),
)
@click.argument("tasks", nargs=-1)
@_batches.choosing_batches
def command(tasks: tuple[str, ...], workload: str | None, ansible: AnsibleOptions) -> None:
    """End the queued and running TASKS, with every process that they started. Without TASKS, it ends all tasks.

    A task is given by its name or by a pattern, such as 'train-*'. If a `farfleet run` was cut off, cancelling all of
    its tasks also puts its GPUs back as it found them. `farfleet retry` runs cancelled tasks again.
    """
    answers = nodes.change("cancel", "Cancelled", tasks, workload, ansible)
    if not tasks and not ansible.inventory:
        earlier.give_up(workload)
    answers.require_all()
    if not answers.affected:
        hint = "" if ansible.inventory else f" {_batches.NOT_SIMULATED}"
        click.echo(f"There was nothing to cancel.{hint}", err=True)
