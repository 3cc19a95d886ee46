"""`farfleet profile`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import GpuModel
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import KnownTimes
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import sizes_to_try
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import some

from ..drawing.console import show
from ..drawing.times import instance_times, task_times
from ..running import profiling
from ..running.narration import Narrator
from ..running.session import NOT_KEPT, Session
from ..running.taskfile import TaskFile
from ..running.writeback import require_place_for_times, write_times
from . import _batches, _gpus
from ._help import examples


@click.command(
    "profile",
    short_help="Time tasks on each size of MIG instance, by running them.",
    epilog=examples("sudo farfleet profile 0 tasks.yml --write", "farfleet profile 0 --simulate H100-80GB:1"),
)
@click.argument("gpu")
@click.argument("taskfile", type=_batches.TASK_FILE, required=False)
@_gpus.options
@click.option("--again", is_flag=True, help="Measure everything again, even if its time is cached.")
@click.option("--write", is_flag=True, help="Write the times into the manifest, keeping its comments.")
@click.option("--out", type=_batches.FILE, help="Write a manifest with the times to this file instead.")
@click.option("--json", "as_json", is_flag=True, help="Print the times as JSON.")
def command(
    gpu: str,
    taskfile: Path | None,
    simulate: str | None,
    no_mig: bool,
    allow: tuple[str, ...],
    step: bool,
    again: bool,
    write: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    """Measure how long each task of TASKFILE takes on each size of MIG instance, so that plans can use the times.

    This really runs every task, or its shorter `trial` command, once on each size; of a `matrix` it runs one task.
    It also times the creation and destruction of instances, which is all that it does without TASKFILE. The times
    are cached on this machine, by the task's content and the GPU's model.

    GPU is one index, UUID or PCI address. The command repartitions that GPU, and at the end puts back the mode and
    layout that it found. It needs root, except with --no-mig or --simulate. For the times of earlier runs, without
    running anything, use `farfleet times`.
    """
    target = taskfile if write else out
    if (write and out) or ((write or out) and not taskfile):
        raise click.UsageError("Give TASKFILE, and either --write or --out.")
    if target and simulate is not None:
        raise click.UsageError(
            f"Leave out {'--write' if write else '--out'} with --simulate: in a manifest, times from a simulated GPU"
            " would be taken for real ones."
        )
    narrator = Narrator(to_stderr=True)
    with _gpus.machine(simulate, allow, narrator) as machine:
        session = Session.on(machine, gpu, narrator, no_mig=no_mig, allow=allow, step=step)
        if len(session.cards) > 1:
            raise click.UsageError("Give one GPU. Its times serve for every GPU of the same model.")
        source = machine.tasks(taskfile) if taskfile else TaskFile(Path(), True, (), {})
        _profile(session, source, target, again=again, as_json=as_json)


def _profile(session: Session, source: TaskFile, target: Path | None, *, again: bool, as_json: bool) -> None:
    _require_work(session, source.tasks)
    if target:
        require_place_for_times(source, target)
    with session.holding_gpus():
        profiling.profile(session, source, source.tasks, again=again, every_size=True)
    known, model = profiling.known_times(session.store, source), session.cards[0].model
    _print(session, known, source.tasks, as_json=as_json)
    if target:
        write_times(source, {task.name: {model.key: _tried(known, task, model)} for task in source.tasks}, target)
    if broken := [task.name for task in source.tasks if not known.has_trial_times(task, [model])]:
        remedy = "Find the cause in the logs named above, correct the task, and give the command again."
        raise FarfleetError(f"no size was usable for {some(broken, 10)}", remedy=remedy)


def _require_work(session: Session, tasks: Sequence[Task]) -> None:
    if session.is_whole and not tasks:
        raise click.UsageError("A whole card has no instances to time, so give TASKFILE.")
    require_none(
        InvalidInput(
            f"task {task.name!r} needs more memory than {session} has",
            where=task.where(),
            remedy="Lower its `memory_gb`, or profile it on a larger GPU.",
        )
        for task in tasks
        if not sizes_to_try(task, session.cards[0].model)
    )


def _tried(known: KnownTimes, task: Task, model: GpuModel) -> dict[str, float | None]:
    """The cache may also have sizes that the task's `memory_gb` has since ruled out."""
    return {name: took for name, took in known.tried(task, model.key).items() if name in sizes_to_try(task, model)}


def _print(session: Session, known: KnownTimes, tasks: Sequence[Task], *, as_json: bool) -> None:
    model, delays = session.cards[0].model, {} if session.is_whole else session.delays(session.cards[0])
    times, impossible, rows = {}, {}, {}
    for task in tasks:
        sizes, tried, doubted = sizes_to_try(task, model), known.tried(task, model.key), known.impossible(task, model)
        times[task.name] = {size: tried.get(name) for name, size in sizes.items()}
        if doubted:
            impossible[task.name] = [sizes[name] for name in doubted]
        lacking = {name: "impossible" if name in doubted else "not tried" for name in sizes if name not in tried}
        rows[task.sweep or task.name] = {size: lacking.get(name, tried.get(name)) for name, size in sizes.items()}
    if as_json:
        by_name = {name: {"create": create, "destroy": destroy} for name, (create, destroy) in delays.items()}
        document = {"version": 1, "model": model.key, "instances": by_name, "tasks": times, "impossible": impossible}
        click.echo(json.dumps({**document, "simulated": session.is_simulated}))
        return
    if delays:
        show(instance_times(delays))
    if rows:
        show(task_times("Task", rows))
    if session.is_simulated:
        click.echo(f"{NOT_KEPT}.")
