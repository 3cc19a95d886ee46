"""Plans the tasks of `farfleet run` on its GPUs, and shows the plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.estimates import (
    NO_ESTIMATES,
    Estimates,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
    Run,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.estimates import estimates_for
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions, PoolGpu
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import misfits, resolve_sizes, times_on
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted

from ..drawing.labels import seconds
from ..drawing.progress import planning_progress
from ..drawing.report import plan_report
from ..drawing.tree import instance_tree
from .session import Session


def faults(session: Session, tasks: Sequence[Task]) -> Iterator[InvalidInput]:
    """Find the tasks that none of the GPUs can run, before anything is borrowed or profiled."""
    return misfits(_timed(session, tasks), session.pool_gpus())


def make(session: Session, tasks: Sequence[Task]) -> tuple[tuple[GpuPlan, ...], Estimates]:
    """Return a plan for each GPU, and the times by which the runner may depart from it."""
    gpus, timed = session.pool_gpus(), _timed(session, tasks)
    if not tasks:
        return tuple(_whole(gpu, ()) for gpu in gpus), NO_ESTIMATES
    if session.is_whole:
        # Tasks on one whole card keep the file's order, so the runner is given no times to choose by.
        return _in_turn(session, timed, gpus), estimates_for(timed if len(gpus) > 1 else (), gpus)
    session.pause("plan")
    with session.interruptible(), planning_progress() as progress:
        from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan

        plan = make_plan(timed, gpus, PlanOptions(progress=progress))
        session.narrator.show(plan_report(plan))
    return plan.gpus, estimates_for(timed, gpus)


def _timed(session: Session, tasks: Sequence[Task]) -> list[Task]:
    """Whole cards need no times to run a task, so there one with times for other models only gets a guess too."""
    gpus = session.pool_gpus()
    if session.is_whole:
        usable = (any(_seconds(replace(task, memory_gb=0), gpu) for gpu in gpus) for task in tasks)
        tasks = [
            task if is_usable else replace(task, seconds={}) for task, is_usable in zip(tasks, usable, strict=True)
        ]
    return with_guesses(tasks, [replace(gpu, model=card.model) for gpu, card in zip(gpus, session.cards, strict=True)])


def _seconds(task: Task, gpu: PoolGpu) -> float | None:
    times = times_on(task, gpu.model)
    size = resolve_sizes(times, task.memory_gb, gpu.model, whole=True).get(WHOLE)
    return times[size] if size else None


def _in_turn(session: Session, tasks: Sequence[Task], gpus: Sequence[PoolGpu]) -> tuple[GpuPlan, ...]:
    """Give each task, in the file's order, to the card on which it would end first."""
    runs: list[list[Run]] = [[] for _ in gpus]
    for task in tasks:
        starts = [own[-1].end if own else 0.0 for own in runs]
        end, at = min((starts[at] + took, at) for at, gpu in enumerate(gpus) if (took := _seconds(task, gpu)))
        runs[at].append(Run(task.name, starts[at], end))
    is_unknown = any(task.is_guess and not task.rough_seconds for task in tasks)
    if is_unknown and len(gpus) == 1:
        runs = [[Run(task.name, 0.0, 0.0) for task in tasks]]
    planned = tuple(map(_whole, gpus, runs))
    if is_unknown:
        makespan = "their times, and so the makespan, are not known"
    else:
        makespan = f"makespan {seconds(max(gpu.end for gpu in planned))}"
        makespan += ", a guess" if any(task.is_guess for task in tasks) else ""
        for gpu in planned:
            session.narrator.show(instance_tree(gpu))
    session.narrator.show(f"{counted(len(tasks), 'task')} in turn on the whole of {session}: {makespan}")
    return planned


def _whole(gpu: PoolGpu, runs: Sequence[Run]) -> GpuPlan:
    instances = (PlannedInstance(WHOLE, 0, 1, None, 0.0, None, None, tuple(runs)),) if runs else ()
    return GpuPlan(OFFLINE, gpu.index, gpu.model.key, gpu.uuid, 1, instances)
