"""Reads the situation to decide from out of a batch's progress."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from .....hardware.gpu.catalogue import current_key
from ...plans.estimates import Estimate, Estimates, Size
from ...plans.plan import Place
from ..progress import CANCELLED, DONE, FAILED, Assignment, Progress
from ..schedule import TaskSlot
from .decision import Sighting, Situation

# For a task of which nothing is known.
UNKNOWN_SECONDS = 1.0


def models_of(assignment: Assignment, estimates: Estimates) -> dict[str, str]:
    """A plan that an earlier release made may have another name for a model."""
    return {
        str(gpu.uuid): gpu.model if gpu.model in estimates.sizes else current_key(gpu.model) for gpu in assignment.gpus
    }


def reserved_in(assignment: Assignment) -> list[Place]:
    """Return the instances that the plan leaves to services and to other work."""
    return [gpu.place_of(each) for gpu in assignment.gpus for each in gpu.reserved]


def completed(estimates: Estimates, progress: Progress) -> Estimates:
    """Give each task that has no estimate the size and the time that it was planned with."""
    assignment, tasks, sizes = progress.assignment, dict(estimates.tasks), dict(estimates.sizes)
    models, planned = models_of(assignment, estimates), {run.name: run.end - run.start for _, run in assignment.runs()}
    for name, place in assignment.places().items():
        if name not in tasks:
            attempt, model = progress.running.get(name, progress.records[name].last), models.get(place.gpu, "")
            seconds = planned.get(name, attempt.planned_seconds if attempt else 0.0)
            tasks[name] = Estimate({model: {place.profile: seconds or UNKNOWN_SECONDS}})
            own = sizes.get(model, ())
            if not any(size.profile == place.profile and place.start in size.starts for size in own):
                sizes[model] = (*own, Size(place.profile, place.span, (place.start,), 1, 0.0, 0.0))
    return Estimates(tasks, sizes)


def situation_of(progress: Progress, estimates: Estimates, slots: Sequence[TaskSlot], now: float) -> Situation:
    """`estimates` must be completed. What only the runner knows of the GPUs and the cores is left out."""
    slots = [replace(slot, queue=deque(filter(progress.is_startable, slot.queue))) for slot in slots]
    records = {name: progress.records[name] for name in estimates.tasks if name in progress.records}
    done = {name: each.last for name, each in records.items() if each.status == DONE and each.last}
    has_lost_a_task = any(each.status in (FAILED, CANCELLED) for each in records.values())
    return Situation(
        estimates,
        models_of(progress.assignment, estimates),
        [slot for slot in slots if slot.queue],
        running=[Sighting(name, each.place, now - each.started) for name, each in progress.running.items()],
        finished=[Sighting(name, each.place, (each.ended or now) - each.started) for name, each in done.items()],
        is_upset=has_lost_a_task or any(done.get(each.name) != each for each in progress.attempts),
        failed_at={
            name: each.last.place for name, each in records.items() if each.failures and each.last and name not in done
        },
        instances=progress.made,
        reserved=reserved_in(progress.assignment),
    )
