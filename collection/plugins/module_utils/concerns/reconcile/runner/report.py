"""A batch as plain data: each task planned against actual. Times are seconds since work on the plan began."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ....hardware.cpu import cpulist
from ....hardware.gpu.model import WHOLE
from ..plans.plan import Place
from .batch import Batch
from .progress import STATUSES, Attempt, Progress
from .schedule import CREATE


def describe(batch: Batch, foreseen: Progress | None = None, *, charts: bool = False) -> dict[str, Any]:
    """`charts` adds the plan and what happened, both in the form of a plan's GPUs."""
    progress = foreseen or _with_outcomes(batch)
    places = {**progress.assignment.places(), **{name: each.place for name, each in progress.running.items()}}
    runs = {run["name"]: run for _, run in progress.assignment.runs()}
    tasks = [_task(progress, name, place, runs.get(name, {})) for name, place in places.items()]
    counts = Counter(task["status"] for task in tasks)
    ends = [_since(progress, attempt.ended) or 0.0 for attempt in progress.attempts]
    described = {
        "workload": batch.workload,
        "state": "finished" if not progress.is_open else "running" if batch.has_runner else "stalled",
        "profiling": progress.assignment.settings.profiling,
        "counts": {status: counts[status] for status in STATUSES},
        "planned_seconds": max((run["end"] for run in runs.values()), default=0.0),
        "actual_seconds": _since(progress, time.time()) if progress.is_open else max(ends, default=None),
        "problems": progress.problems,
        "tasks": tasks,
    }
    gpus = progress.assignment.gpus
    return described | {"planned": gpus, "actual": [_actual(progress, gpu) for gpu in gpus]} if charts else described


def _with_outcomes(batch: Batch) -> Progress:
    """Count what has ended since the runner died, in a copy that is never written back."""
    if batch.has_runner or not batch.progress.running:
        return batch.progress
    progress = Batch(batch.host, batch.workload, batch.store).refresh()
    for attempt in list(progress.running.values()):
        if outcome := batch.outcome(attempt):
            progress.apply({"event": "end", "name": attempt.name, **outcome})
    return progress


def _task(progress: Progress, name: str, place: Place, run: Mapping[str, Any]) -> dict[str, Any]:
    record = progress.records[name]
    attempt = progress.running.get(name, record.last)
    place = attempt.place if attempt else place
    return {
        "name": name,
        "status": progress.status(name),
        "gpu": next((gpu["index"] for gpu in progress.assignment.gpus if gpu["uuid"] == place.gpu), None),
        "gpu_uuid": place.gpu,
        "placement": None if place.profile == WHOLE else str(place),
        "uuid": attempt and attempt.device,
        "cpus": cpulist.render(attempt.cpus) if attempt and attempt.cpus else None,
        "start": run.get("start"),
        "end": run.get("end"),
        "actual_start": attempt and _since(progress, attempt.started),
        "actual_end": attempt and _since(progress, attempt.ended),
        "attempts": record.attempts + (name in progress.running),
        "exit_code": record.exit_code,
        "reason": record.reason or None,
        "log": progress.log_path(name),
    }


def _actual(progress: Progress, gpu: Mapping[str, Any]) -> dict[str, Any]:
    def since(moment: float | None) -> float:
        return max(_since(progress, moment or time.time()) or 0.0, 0.0)

    instances: list[dict[str, Any]] = []
    latest: dict[Place, dict[str, Any]] = {}

    def instance(place: Place, *, is_new: bool = False) -> dict[str, Any]:
        if is_new or place not in latest:
            latest[place] = {"profile": place.profile, "start": place.start, "span": place.span, "tasks": []}
            latest[place] |= {"create_at": None, "ready_at": 0.0, "destroy_at": None, "gone_at": None}
            instances.append(latest[place])
        return latest[place]

    happened: list[tuple[float, Any]] = [(each.started, each) for each in progress.attempts]
    happened += [(each.started, each) for each in progress.running.values()]
    happened += [(each.began, each) for each in progress.changes]
    for began, each in sorted(
        (pair for pair in happened if pair[1].place.gpu == gpu["uuid"]), key=lambda pair: pair[0]
    ):
        times = since(began), since(each.ended)
        if isinstance(each, Attempt):
            instance(each.place)["tasks"].append({"name": each.name, "start": times[0], "end": times[1]})
        else:
            keys = ("create_at", "ready_at") if each.action == CREATE else ("destroy_at", "gone_at")
            instance(each.place, is_new=each.action == CREATE).update(zip(keys, times))
    return {**gpu, "instances": instances}


def _since(progress: Progress, moment: float | None) -> float | None:
    return None if moment is None or progress.origin is None else round(moment - progress.origin, 3)
