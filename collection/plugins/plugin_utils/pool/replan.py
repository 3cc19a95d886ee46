"""Makes a pool's new plan, changing no more layouts than the gain is worth."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...module_utils.errors import InvalidInput
from ...module_utils.workload.shares import Share, task_names
from ..manifest import Task
from ..planner.inputs import PoolGpu
from ..planner.plan import GpuPlan, Makespans, Plan
from .measured import with_times
from .members import Member
from .workload import Workload


def replan(
    workload: Workload, members: Sequence[Member], previous: Mapping[str, Share], kept: Mapping[str, Share]
) -> Plan:
    """Place on `members` the tasks that the `kept` shares do not hold."""
    taken = {name for share in kept.values() for name in task_names(share)}

    members = sorted(members, key=lambda member: member.host)
    tasks = with_times(workload, members, [task for task in workload.tasks if task.name not in taken])
    gpus = [gpu for member in members for gpu in member.pool_gpus(previous.get(member.host))]
    try:
        plan = _least_disturbing(workload, tasks, gpus)
    except InvalidInput:
        if not any(math.isinf(standing.busy_until) for gpu in gpus for standing in gpu.standing):
            raise
        # There is no room beside the running work. The nodes will refuse this plan, and name that work.
        gpus = [gpu for member in members for gpu in member.pool_gpus(previous.get(member.host), avoid_work=False)]
        plan = _least_disturbing(workload, tasks, gpus)
    return _with_kept(workload, plan, kept) if kept else plan


def _least_disturbing(workload: Workload, tasks: Sequence[Task], gpus: Sequence[PoolGpu]) -> Plan:
    from ..planner.planning import make_plan  # Loads numpy, which a run with a standing plan does not need.

    best = make_plan(tasks, gpus, workload.options)
    if not any(gpu.standing for gpu in gpus):
        return best
    try:
        staying = make_plan(tasks, [replace(gpu, fixed=bool(gpu.standing)) for gpu in gpus], workload.options)
    except InvalidInput:
        return best
    if best.makespan < staying.makespan * (1 - workload.min_gain):
        return best
    return replace(best, gpus=staying.gpus)


def _with_kept(workload: Workload, plan: Plan, kept: Mapping[str, Share]) -> Plan:
    """Add the kept shares, less the tasks that have left the manifest."""
    names = {task.name for task in workload.tasks}
    gpus = tuple(
        replace(
            gpu,
            instances=tuple(
                replace(instance, tasks=tuple(run for run in instance.tasks if run.name in names))
                for instance in gpu.instances
            ),
        )
        for share in kept.values()
        for gpu in map(GpuPlan.from_json, share["gpus"])
    )
    end = max((gpu.end for gpu in gpus), default=0.0)
    merged = replace(
        plan,
        gpus=plan.gpus + gpus,
        makespans=Makespans(*(None if makespan is None else max(makespan, end) for makespan in plan.makespans)),
    )
    # The planner's bound holds only for the hosts that it was given.
    shortest = (min(min(times.values()) for times in task.seconds.values()) for task in workload.tasks if task.seconds)
    return replace(merged, lower_bound=min(max(shortest, default=0.0), merged.makespan))
