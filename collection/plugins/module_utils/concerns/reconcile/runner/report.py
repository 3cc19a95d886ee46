"""A batch's report: each task, planned against actual. Times are seconds since work on the plan began."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ....hardware.cpu import cpulist
from ....hardware.gpu.model import WHOLE
from ..plans.estimates import NO_ESTIMATES, Estimates
from ..plans.plan import GpuPlan, Place, PlannedInstance, Run
from .dispatch.decision import time_left
from .dispatch.forecast import is_overdue
from .dispatch.situation import completed, situation_of
from .events import CREATE, Attempt, InstanceChanged
from .progress import CANCELLED, FAILED, RUNNING, STATUSES, Progress, gpu_to_json
from .schedule import slots_of

# A batch is RUNNING or one of these. A stalled one has work, and no runner. A damaged one cannot be read.
FINISHED, STALLED, DAMAGED = "finished", "stalled", "damaged"


class TaskReport(NamedTuple):
    name: str
    status: str
    gpu: int | None
    gpu_uuid: str
    placement: str | None
    uuid: str | None
    cpus: str | None
    start: float | None
    end: float | None
    actual_start: float | None
    actual_end: float | None
    attempts: int
    exit_code: int | None
    reason: str | None
    log: str
    # It is running, and has taken clearly longer than its estimate.
    overdue: bool = False


class BatchReport(NamedTuple):
    workload: str
    state: str
    profiling: bool
    counts: Mapping[str, int]
    planned_seconds: float
    actual_seconds: float | None
    problems: Sequence[str]
    tasks: Sequence[TaskReport]
    # When the last task should end, by what has happened so far. None if that is not known, or the batch has ended.
    expected_seconds: float | None = None
    # Whether the plan, and so `planned_seconds`, rests on guessed times.
    guessed: bool = False
    # Only where charts were asked for: the plan, and what happened in the form of a plan.
    planned: Sequence[GpuPlan] | None = None
    actual: Sequence[GpuPlan] = ()

    @property
    def unsuccessful(self) -> list[TaskReport]:
        return [task for task in self.tasks if task.status in (FAILED, CANCELLED)]

    def to_json(self) -> dict[str, Any]:
        fields = {**self._asdict(), "tasks": [task._asdict() for task in self.tasks]}
        del fields["planned"], fields["actual"]
        if self.planned is None:
            return fields
        planned = [gpu_to_json(gpu, self.profiling) for gpu in self.planned]
        actual = [{**plan, "instances": gpu.to_json()["instances"]} for plan, gpu in zip(planned, self.actual)]
        return {**fields, "planned": planned, "actual": actual}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> BatchReport:
        tasks = [
            TaskReport(**{name: task[name] for name in TaskReport._fields if name in task}) for task in fields["tasks"]
        ]
        charts = {key: list(map(GpuPlan.from_json, fields[key])) for key in ("planned", "actual") if key in fields}
        return cls(**{**fields, **charts, "tasks": tasks})


def reports_in(result: Mapping[str, Any]) -> list[BatchReport]:
    """Read a node's answer to the request `batch`."""
    return list(map(BatchReport.from_json, result.get("batches", ())))


def describe(progress: Progress, estimates: Estimates = NO_ESTIMATES, *, has_runner: bool, charts: bool) -> BatchReport:
    places = {**progress.assignment.places(), **{name: each.place for name, each in progress.running.items()}}
    runs, gpus = {run.name: run for _, run in progress.assignment.runs()}, progress.assignment.gpus
    tasks = [_task(progress, name, place, runs.get(name)) for name, place in places.items()]
    counts = Counter(task.status for task in tasks)
    ends = [_since(progress, attempt.ended) or 0.0 for attempt in progress.attempts]
    report = BatchReport(
        progress.workload,
        FINISHED if not progress.is_open else RUNNING if has_runner else STALLED,
        progress.assignment.settings.profiling,
        {status: counts[status] for status in STATUSES},
        max((run.end for run in runs.values()), default=0.0),
        _since(progress, time.time()) if progress.is_open else max(ends, default=None),
        progress.problems,
        tasks,
        _expected(progress, estimates),
        any(each.is_guess for each in estimates.tasks.values()),
    )
    return report._replace(planned=gpus, actual=[_actual(progress, gpu) for gpu in gpus]) if charts else report


def _task(progress: Progress, name: str, place: Place, run: Run | None) -> TaskReport:
    record = progress.records[name]
    attempt = progress.running.get(name, record.last)
    place = attempt.place if attempt else place
    return TaskReport(
        name=name,
        status=progress.status(name),
        gpu=next((gpu.index for gpu in progress.assignment.gpus if gpu.uuid == place.gpu), None),
        gpu_uuid=place.gpu,
        placement=None if place.profile == WHOLE else str(place),
        uuid=attempt.device if attempt else None,
        cpus=cpulist.render(attempt.cpus) if attempt and attempt.cpus else None,
        start=run.start if run else None,
        end=run.end if run else None,
        actual_start=_since(progress, attempt.started) if attempt else None,
        actual_end=_since(progress, attempt.ended) if attempt else None,
        attempts=record.attempts + (name in progress.running),
        exit_code=record.exit_code,
        reason=record.reason or None,
        log=progress.log_path(name),
        overdue=bool(
            attempt and not attempt.ended and is_overdue(attempt.planned_seconds, time.time() - attempt.started)
        ),
    )


def _expected(progress: Progress, estimates: Estimates) -> float | None:
    """The runner's order is not on disk, so this decides afresh from the plan's, as a new runner would."""
    assignment, now = progress.assignment, time.time()
    has_times = estimates.tasks or any(gpu.end for gpu in assignment.gpus)
    if not progress.is_open or not has_times:
        return None
    situation = situation_of(progress, completed(estimates, progress), slots_of(assignment), now)
    return round((_since(progress, now) or 0.0) + time_left(situation), 3)


def _actual(progress: Progress, gpu: GpuPlan) -> GpuPlan:
    def since(moment: float | None) -> float:
        return max(_since(progress, moment or time.time()) or 0.0, 0.0)

    history: list[Attempt | InstanceChanged] = [*progress.attempts, *progress.running.values(), *progress.changes]
    history.sort(key=lambda each: each.started if isinstance(each, Attempt) else each.began)
    # Each instance with its runs, and the position there of the latest instance at each place.
    instances, runs, latest = list[PlannedInstance](), list[list[Run]](), dict[Place, int]()
    for each in (each for each in history if each.place.gpu == gpu.uuid):
        if each.place not in latest or (isinstance(each, InstanceChanged) and each.action == CREATE):
            latest[each.place] = len(instances)
            instances.append(PlannedInstance(*each.place[1:], None, 0.0, None, None, ()))
            runs.append([])
        at = latest[each.place]
        if isinstance(each, Attempt):
            runs[at].append(Run(each.name, since(each.started), since(each.ended)))
        elif each.action == CREATE:
            instances[at] = replace(instances[at], create_at=since(each.began), ready_at=since(each.at))
        else:
            instances[at] = replace(instances[at], destroy_at=since(each.began), gone_at=since(each.at))
    return replace(gpu, instances=tuple(replace(each, tasks=tuple(own)) for each, own in zip(instances, runs)))


def _since(progress: Progress, moment: float | None) -> float | None:
    return None if moment is None or progress.origin is None else round(moment - progress.origin, 3)
