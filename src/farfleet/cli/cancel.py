"""`farfleet cancel`."""

import click

from ..inventory.options import AnsibleOptions
from ..running import earlier, nodes
from . import _batches


@click.command("cancel")
@click.argument("tasks", nargs=-1)
@_batches.choosing_batches
def command(tasks: tuple[str, ...], workload: str | None, ansible: AnsibleOptions) -> None:
    """End queued and running TASKS, by default all, with every process of theirs.

    A task is a name or a pattern, such as 'train-*'.
    """
    answers = nodes.change("cancel", "Cancelled", tasks, workload, ansible)
    if not tasks and not ansible.inventory:
        earlier.give_up(workload)
    answers.require_all()
    if not answers.affected:
        click.echo("There was nothing to cancel.", err=True)
