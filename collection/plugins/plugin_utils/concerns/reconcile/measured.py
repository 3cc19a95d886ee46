"""Gives tasks that have no times those that the pool's nodes have measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....module_utils.core.errors import InvalidInput
from ....module_utils.core.steps import Step
from ...inputs.manifest import Task
from ...planner.sizes import measured_times, sizes_to_try
from .members import Member
from .workload import Workload, spec_of


class ProfilingJob(NamedTuple):
    # The UUIDs of GPUs of one model, of which the node picks one.
    gpus: Sequence[str]
    # By task, the profiles to try.
    profiles: Mapping[str, Sequence[str]]


class Unprofiled(InvalidInput):
    """`jobs` has what each host must measure."""

    def __init__(self, workload: str, jobs: Mapping[str, Sequence[ProfilingJob]]) -> None:
        names = sorted({name for each in jobs.values() for job in each for name in job.profiles})
        tasks = f"task {names[0]!r}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        where = f"workload {workload}"
        super().__init__(f"{tasks} must be profiled first", where=where, remedy="Run site.yml, which does that.")
        self.jobs = jobs
        self.step = Step("profile_tasks", where, f"profile {tasks}, and plan the pool")


def with_times(workload: Workload, members: Sequence[Member], tasks: Sequence[Task]) -> list[Task]:
    """Raises Unprofiled for what has not been tried on some model of the pool."""
    if not workload.profile:
        return list(tasks)
    models = {gpu.model.key: gpu.model for member in members for gpu in member.gpus}
    wanted: dict[str, dict[str, list[str]]] = {key: {} for key in models}
    timed = []
    for task in tasks:
        if task.is_timed:
            timed.append(task)
            continue
        seconds, tried = {}, _tried(task, members)
        for key, model in models.items():
            seconds[key] = measured_times(task, model, cached := tried.get(key, {}))
            if untried := [profile for profile in sizes_to_try(task, model) if profile not in cached]:
                wanted[key][task.name] = untried
        if workload.has_profiled and not any(seconds.values()):
            raise InvalidInput(
                f"task {task.name!r} failed on every size",
                where=task.where(),
                remedy="See its logs under /var/log/farfleet on the node that tried it.",
            )
        timed.append(replace(task, seconds={key: times for key, times in seconds.items() if times}))
    if any(wanted.values()) and not workload.has_profiled:
        raise Unprofiled(workload.name, _jobs(members, wanted))
    return timed


def _tried(task: Task, members: Sequence[Member]) -> dict[str, dict[str, float | None]]:
    """Return what any member has measured of the task, by GPU model and profile."""
    tried: dict[str, dict[str, float | None]] = {}
    for member in (each for each in members if each.answer.timings.tasks):
        content = spec_of(task).fingerprint(member.key).content
        for model, by_content in member.answer.timings.tasks.items():
            tried.setdefault(model, {}).update(by_content.get(content, {}))
    return tried


def _jobs(members: Sequence[Member], wanted: dict[str, dict[str, list[str]]]) -> dict[str, list[ProfilingJob]]:
    jobs: dict[str, list[ProfilingJob]] = {}
    for key, profiles in wanted.items():
        owners = [(member, [gpu.uuid for gpu in member.gpus if gpu.model.key == key]) for member in members]
        # Prefer a host with a GPU that no batch holds.
        member, gpus = max(owners, key=lambda pair: (bool({*pair[1]} - {*pair[0].answer.held_gpus}), bool(pair[1])))
        if profiles:
            jobs.setdefault(member.host, []).append(ProfilingJob(gpus, profiles))
    return jobs
