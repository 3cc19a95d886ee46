"""Finds a place for each finished task whose GPU the workload has lost, so that `retry --again` can run it."""

from collections.abc import Iterable
from dataclasses import replace

from ....module_utils.concerns.reconcile.plans.plan import Place
from ....module_utils.concerns.reconcile.runner.progress import DONE
from ....module_utils.core.errors import InvalidInput
from ...inputs.manifest import Task
from ...inputs.tables import ANY_MODEL
from ...planner.guesses import with_guesses
from ...planner.inputs import PlanOptions
from ...planner.sizes import misfits
from .members import Member


def new_places(member: Member, tasks: Iterable[Task]) -> dict[str, Place]:
    """They are planned apart, because they take no time from the tasks that have yet to run."""
    gpus, stranded = member.busy_pool_gpus(), list[Task]()
    for task in tasks:
        known = member.batch.tasks.get(task.name)
        if known and known.status == DONE and known.place and known.place.gpu not in (gpu.uuid for gpu in gpus):
            # A task with no times of its own is known to run on the profile that it had.
            as_before = task if task.is_timed else replace(task, seconds={ANY_MODEL: {known.place.profile: 1.0}})
            choices = with_guesses([as_before, task], gpus)
            stranded += [each for each in choices if not any(misfits([each], gpus))][:1]
    if not stranded:
        return {}
    from ...planner.planning import make_plan  # Loads numpy, which most runs do not need.

    try:
        plan = make_plan(stranded, gpus, PlanOptions(algorithm="far"))
    except InvalidInput:
        # Finished tasks must never keep a pool from being planned. `retry --again` names the lost GPU.
        return {}
    return {run.name: gpu.place_of(instance) for gpu, instance, run in plan.runs()}
