"""`farfleet retry`."""

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import patterns
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import RUNNING
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import is_by_hand
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none

from ..inventory.options import AnsibleOptions
from ..running import nodes, retrying
from . import _batches


@click.command("retry")
@click.argument("tasks", nargs=-1)
@_batches.choosing_batches
@click.option("--again", is_flag=True, help="Run finished tasks too. Refused while the last run is under way.")
@_batches.allow
def command(
    tasks: tuple[str, ...], workload: str | None, ansible: AnsibleOptions, again: bool, allow: tuple[str, ...]
) -> None:
    """Run failed and cancelled TASKS again, by default all. A task is a name or a pattern, such as 'train-*'.

    A workload's tasks are queued, and the command returns at once. Those of this machine's `farfleet run` are read
    from their file again and run here and now; --allow is for these.
    """
    if allow and ansible.inventory:
        raise click.UsageError("--allow is for the tasks of `farfleet run`, so it does not go with -i.")
    answers = nodes.change("retry", "Queued", tasks, workload, ansible, again=again)
    names = patterns.meant(tasks, answers.task_names) if tasks else None
    runs = [] if ansible.inventory else retrying.due(workload, names, again=again)
    reachable = {batch.workload for batch, _ in runs}
    for host, batch in answers.batches:
        is_due = any(names is None or task.name in names for task in batch.unsuccessful) and not batch.profiling
        if is_by_hand(batch.workload) and batch.workload not in reachable and is_due and not again:
            when = "when it has ended" if batch.state == RUNNING else "as the user who started it"
            click.echo(
                f"To retry {batch.workload!r}, run `farfleet retry` on {host or 'this machine'}, {when}.", err=True
            )
    require_none([*answers.failures, *retrying.retry_each(runs, allow, again=again)])
    if not runs and not answers.affected:
        has_run = again and any(is_by_hand(batch.workload) and not batch.profiling for _, batch in answers.batches)
        hint = " To repeat all tasks of a `farfleet run`, give that command again." if has_run else ""
        click.echo(f"There was nothing to retry.{hint}", err=True)
