"""Decides what a GPU does next, from the plan's order and what has happened. The plan's clock only breaks ties."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..plans.plan import Place
from .events import CREATE, DESTROY
from .progress import Assignment


@dataclass
class TaskSlot:
    """A planned instance, with the tasks that have yet to start on it."""

    place: Place
    create_at: float = 0.0
    destroy_at: float = 0.0
    queue: deque[str] = field(default_factory=deque)


class Operation(NamedTuple):
    action: str
    place: Place


def slots_of(assignment: Assignment) -> list[TaskSlot]:
    """Tasks from an earlier plan go first, so that one that is retried or interrupted does not lose its turn."""
    earlier: dict[Place, TaskSlot] = {}
    for name, place in assignment.earlier.items():
        earlier.setdefault(place, TaskSlot(place)).queue.append(name)
    used = ((gpu.place_of(each), each) for gpu in assignment.gpus for each in gpu.instances if each.tasks)
    planned = (
        TaskSlot(place, each.create_at or 0.0, each.destroy_at or 0.0, deque(run.name for run in each.tasks))
        for place, each in used
    )
    return [*earlier.values(), *planned]


def waiting(slots: Sequence[TaskSlot], is_startable: Callable[[str], bool]) -> list[TaskSlot]:
    """Return the slots that have a task to start, with that task at the head of their queues."""
    for slot in slots:
        while slot.queue and not is_startable(slot.queue[0]):
            slot.queue.popleft()
    return [slot for slot in slots if slot.queue]


def due(slots: Sequence[TaskSlot], busy: Collection[Place]) -> Iterator[TaskSlot]:
    """Yield the waiting slots whose slices no work holds and no earlier slot needs."""
    for position, slot in enumerate(slots):
        if not any(map(slot.place.overlaps, [*busy, *(earlier.place for earlier in slots[:position])])):
            yield slot


def next_operation(
    slots: Sequence[TaskSlot],
    existing: Mapping[Place, str | None],
    busy: Collection[Place],
    destroy_at: Mapping[Place, float],
) -> Operation | None:
    """`slots` are one GPU's waiting ones. `existing` has each instance's device: None if it is split or half made."""
    ready = [
        (slot.create_at, Operation(CREATE, slot.place))
        for slot in due(slots, busy)
        if not any(map(slot.place.overlaps, existing))
    ]
    for place, device in existing.items():
        successor = next((slot for slot in slots if slot.place.overlaps(place)), None)
        if successor and (successor.place != place or device is None) and place not in busy:
            ready.append((destroy_at.get(place, 0.0), Operation(DESTROY, place)))
    return min(ready)[1] if ready else None
