"""`farfleet retry`."""

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import patterns
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import RUNNING
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import is_by_hand
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none

from ..inventory.options import AnsibleOptions
from ..running import nodes, retrying
from . import _batches
from ._help import examples


@click.command(
    "retry",
    short_help="Run failed and cancelled tasks again.",
    epilog=examples("sudo farfleet retry 'train-*'", "farfleet retry -i inventory --workload nightly"),
)
@click.argument("tasks", nargs=-1)
@_batches.choosing_batches
@click.option("--again", is_flag=True, help="Also run the tasks that succeeded. Refused while any task is unfinished.")
@_batches.allow
def command(
    tasks: tuple[str, ...], workload: str | None, ansible: AnsibleOptions, again: bool, allow: tuple[str, ...]
) -> None:
    """Run the failed and cancelled TASKS again, by default all of them. This repartitions GPUs, as their first run did.

    A task is given by its name or by a pattern, such as 'train-*'. Tasks that site.yml started are queued on their
    nodes, and the command returns at once. Tasks of a `farfleet run` on this machine are read from their file again,
    and run in the foreground; --allow is only for those.
    """
    if allow and ansible.inventory:
        raise click.UsageError(
            "--allow is for the tasks of `farfleet run`, so it does not go with -i. Leave out one of the two."
        )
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
        hint = hint if ansible.inventory or answers.batches else f" {_batches.NOT_SIMULATED}"
        click.echo(f"There was nothing to retry.{hint}", err=True)
