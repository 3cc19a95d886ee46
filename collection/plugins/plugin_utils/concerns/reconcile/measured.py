"""Gives a pool's tasks their times: the manifest's, those that its nodes have measured, or guesses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.core.errors import InvalidInput
from ....module_utils.core.steps import Step
from ....module_utils.hardware.gpu.model import GpuModel
from ...inputs.manifest import Task
from ...planner.sizes import sizes_to_try
from .known_times import KnownTimes, NodeTimes
from .members import Member
from .trials import Wanted, cost_in_words, wanted_trials
from .workload import Workload, needs_trials


class ProfilingJob(NamedTuple):
    # The UUIDs of GPUs of one model, of which the node picks one.
    gpus: Sequence[str]
    # By task, the profiles to try.
    profiles: Mapping[str, Sequence[str]]


class Unprofiled(InvalidInput):
    """`jobs` has what each host must measure."""

    def __init__(self, workload: str, jobs: Mapping[str, Sequence[ProfilingJob]], cost: str) -> None:
        names = sorted({name for each in jobs.values() for job in each for name in job.profiles})
        tasks = f"task {names[0]!r}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        where = f"workload {workload}"
        remedy = "Run site.yml, which does that, or leave out `profile` to plan from guesses."
        super().__init__(f"{tasks} must be profiled first ({cost})", where=where, remedy=remedy)
        self.jobs = jobs
        self.step = Step("profile_tasks", where, f"profile {tasks} ({cost}), and plan the pool")


def known_times(workload: Workload, members: Sequence[Member]) -> KnownTimes:
    nodes = [NodeTimes(each.key, each.answer.timings.tasks, each.answer.runs) for each in members]
    return KnownTimes(workload.tasks, nodes)


def with_times(workload: Workload, members: Sequence[Member], tasks: Sequence[Task]) -> list[Task]:
    """Raises Unprofiled for what has not been tried on some model of the pool."""
    known, models = known_times(workload, members), _models(members)
    to_try = [task for task in tasks if workload.profile and needs_trials(task)]
    if not workload.has_profiled and (wanted := wanted_trials(known, to_try, models)):
        raise Unprofiled(workload.name, _jobs(members, wanted), cost_in_words(known, wanted))
    for task in to_try:
        # The planner has the better words for a task that fits no GPU.
        if not known.has_trial_times(task, models) and any(sizes_to_try(task, model) for model in models):
            raise InvalidInput(
                f"task {task.name!r} failed on every size",
                where=task.where(),
                remedy="See its logs under /var/log/farfleet on the node that tried it.",
            )
    estimated = known.estimated([gpu for member in members for gpu in member.pool_gpus()])
    return [estimated[task.name] for task in tasks]


def times_at_hand(workload: Workload, members: Sequence[Member]) -> dict[str, Task]:
    """Leave out the tasks whose trials are on a node that was not seen, as a guess might pick a size that failed."""
    known, models = known_times(workload, members), _models(members)
    to_try = (task for task in workload.tasks if workload.profile and needs_trials(task))
    lacking = {task.name for task in to_try if not known.has_trial_times(task, models)}
    estimated = known.estimated([gpu for member in members for gpu in member.pool_gpus()])
    return {name: task for name, task in estimated.items() if name not in lacking}


def note_on_guesses(workload: Workload, members: Sequence[Member], shares: Mapping[str, Share]) -> list[str]:
    """Say so when a host is to get a new plan that rests on guesses. A converged pool is not warned again."""
    if not workload.rests_on_guesses(shares[each.host] for each in members if shares[each.host] != each.share):
        return []
    return [f"workload {workload.name}: its plan is a guess, because some tasks' times are not known."]


def _models(members: Sequence[Member]) -> list[GpuModel]:
    return list({gpu.model.key: gpu.model for member in members for gpu in member.gpus}.values())


def _jobs(members: Sequence[Member], wanted: Wanted) -> dict[str, list[ProfilingJob]]:
    jobs: dict[str, list[ProfilingJob]] = {}
    for model, trials in wanted.items():
        owners = [(member, _free_to_profile_on(member, model)) for member in members]
        if not any(gpus for _, gpus in owners):
            raise InvalidInput(
                f"task {trials[0][0].name!r} must be profiled, and every {model.key} of the pool holds a replica",
                where=trials[0][0].where(),
                remedy="Profiling needs a GPU with no replica on it. Give the task `seconds`, or leave out `profile`.",
            )
        # Prefer a host with a GPU that no batch holds.
        member, gpus = max(owners, key=lambda pair: (bool({*pair[1]} - {*pair[0].answer.held_gpus}), bool(pair[1])))
        jobs.setdefault(member.host, []).append(ProfilingJob(gpus, {task.name: names for task, names in trials}))
    return jobs


def _free_to_profile_on(member: Member, model: GpuModel) -> list[str]:
    serving = {gpu.uuid for gpu in member.share.gpus if gpu.replicas} if member.share else set()
    return [gpu.uuid for gpu in member.gpus if gpu.model.key == model.key and gpu.uuid not in serving]
