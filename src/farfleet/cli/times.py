"""`farfleet times`."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import accounts
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import batches, own_store
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import Measured
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted

from ..drawing.console import show
from ..drawing.times import task_times
from ..inventory.options import AnsibleOptions
from ..running import profiling
from ..running.taskfile import TaskFile, read_task_file
from ..running.writeback import require_place_for_times, write_times
from . import _batches
from ._ansible import ansible_options
from ._help import examples

_WHY_NONE = "A time is kept once a task has succeeded on a real GPU, until its command, `env`, `dir` or user changes."


@click.command(
    "times",
    short_help="Show how long tasks took in earlier runs.",
    epilog=examples("sudo farfleet times tasks.yml", "farfleet times -i inventory --pool batch_nodes --write"),
)
@click.argument("taskfile", type=_batches.TASK_FILE, required=False)
@ansible_options("Ask this inventory's nodes instead of this machine.")
@click.option("--pool", metavar="NAME", help="Which pool of the inventory, if it has several.")
@click.option("--write", is_flag=True, help="Write the times into the manifest, keeping its comments.")
@click.option("--out", type=_batches.FILE, help="Write a manifest with the times to this file instead.")
@click.option("--json", "as_json", is_flag=True, help="Print the times as JSON.")
def command(
    taskfile: Path | None, ansible: AnsibleOptions, pool: str | None, write: bool, out: Path | None, as_json: bool
) -> None:
    """Show how long tasks took in earlier runs and in profiling. It runs no task and changes no node; --write puts the
    times into the manifest.

    Give TASKFILE for what `farfleet run` and `farfleet profile` measured on this machine, with sudo if they had it.
    Or give -i for a pool, which is the group of hosts that share a manifest in `farfleet_reconcile`.
    """
    if bool(taskfile) == bool(ansible.inventory) or (taskfile and pool):
        raise click.UsageError("Give TASKFILE, or -i INVENTORY with an optional --pool.")
    if write and out:
        raise click.UsageError("Give either --write or --out.")
    source, times = _from_this_machine(taskfile) if taskfile else _from_pool(ansible, pool)
    if as_json:
        click.echo(json.dumps({"version": 1, "tasks": times}))
    else:
        _show(times)
    if write or out:
        _write(source, times, out)


def _from_this_machine(path: Path) -> tuple[TaskFile, Mapping[str, Measured]]:
    host, store = Host.local(read_only=True), Host(own_store().root, read_only=True)
    source = read_task_file(path, accounts.login_user(host))
    return source, profiling.known_times(store, source, batches(host, store)).measured()


def _from_pool(ansible: AnsibleOptions, pool: str | None) -> tuple[TaskFile | None, Mapping[str, Measured]]:
    from ..inventory.pool_plan import times_in_inventory

    found = times_in_inventory(ansible, pool, lambda note: click.echo(f"warning: {note}", err=True))
    if found.manifest is None:
        return None, found.tasks
    path = Path(found.manifest)
    return TaskFile(path, True, read_manifest(path).tasks, {}), found.tasks


def _show(times: Mapping[str, Measured]) -> None:
    for model in sorted({model for each in times.values() for model in each}):
        show(task_times(f"On {model}", {name: each[model] for name, each in times.items() if model in each}))
    if not times:
        click.echo(f"No task has been timed. {_WHY_NONE}", err=True)


def _write(source: TaskFile | None, times: Mapping[str, Measured], out: Path | None) -> None:
    if source is None:
        remedy = "Move it to a file, and name that in `workload`."
        raise InvalidInput("the workload is written into the inventory, which is never edited", remedy=remedy)
    target = out or source.path
    require_place_for_times(source, target)
    if not times:
        raise FarfleetError("there is no time to write", where=str(target), remedy="Run the tasks first.")
    write_times(source, times, target, rough=True)
    click.echo(f"Wrote the times of {len(times):,} of {counted(len(source.tasks), 'task')} to {target}.", err=True)
