"""Decides where a node's queued tasks go. It is pure, so it can be driven in real time or in virtual time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ...plans.estimates import Estimates, Size
from ...plans.plan import Place
from ..schedule import TaskSlot
from .forecast import (
    LEAST_SPREAD,
    SHORTEST,
    Forecast,
    Kind,
    Observation,
    allowance,
    due_after,
    is_overdue,
    seconds_left,
)
from .timetable import Floor, Job, Timetable, earliest_deadline, laid_out, replayed, variance_of

# Only so many tasks are laid out at once, the longest, so that a long queue takes no longer to decide.
TASKS_PER_LANE, FEWEST_TASKS = 3, 64
# The timetables that are tried: a factor for the earliest deadline, and the `bulk` and `haste` of `laid_out`.
# A long queue tries only the first few, so the most useful come first.
TRIALS = (
    *((1.1, 0.5, 1), (1.0, 0.0, 3), (0.9, 0.5, 3), (1.2, 1.0, 10), (1.2, 2.0, 3), (0.9, 1.0, 10)),
    *((1.4, 1.0, 3), (1.1, -0.5, 3), (1.0, -0.5, 10), (1.1, 2.0, 10), (1.2, 1.0, 3), (0.9, 0.0, 10)),
)
# Trials stop once they have booked this many tasks.
MOST_BOOKINGS = 240
# The part of the remaining time that a new order must save.
LEAST_GAIN = 0.01
SHORTEST_REVIEW = 0.2


class Sighting(NamedTuple):
    """An attempt, and how long it took or has run so far."""

    name: str
    place: Place
    seconds: float


@dataclass(frozen=True)
class Situation:
    # They must name every queued task.
    estimates: Estimates
    # The model of each GPU that tasks may go to.
    models: Mapping[str, str]
    # The queued tasks, in the order that is in force: at first the plan's.
    slots: Sequence[TaskSlot]
    running: Sequence[Sighting] = ()
    # The tasks that succeeded.
    finished: Sequence[Sighting] = ()
    # Whether some task failed, was interrupted or was cancelled.
    is_upset: bool = False
    # Where each task that has failed last ran.
    failed_at: Mapping[str, Place] = field(default_factory=dict)
    # The batch's own instances.
    instances: Collection[Place] = ()
    # Instances that must stay, as a service's must. Nothing may overlap them.
    reserved: Collection[Place] = ()
    # Other instances that are in the way. A task waits for one only if it can run nowhere else.
    avoided: Collection[Place] = ()
    # Places where no instance can be created.
    barred: Collection[Place] = ()
    # The cores that tasks can have to themselves, and how many each task that names `cpus` needs.
    cores: int = 0
    cpus: Mapping[str, int] = field(default_factory=dict)


class Decision(NamedTuple):
    slots: Sequence[TaskSlot]
    # The tasks that can run nowhere, with the places that they had.
    unplaced: Mapping[str, Place]
    # Seconds after which to decide again, even if no task has ended. A task that starts meanwhile is not counted.
    review_in: float
    # What each task should take, for the record of its start.
    forecast: Forecast


def decide(situation: Situation) -> Decision:
    """Keep the order that is in force while tasks keep to their estimates. Otherwise take the best that is found."""
    outlook = _Outlook(situation)
    if not outlook.displaced and not (situation.slots and outlook.has_idle_lane):
        return Decision(situation.slots, {}, math.inf, outlook.forecast)
    if not outlook.displaced and (outlook.is_on_plan or outlook.keeps_busy):
        return Decision(situation.slots, {}, outlook.review_in, outlook.forecast)
    timetable = outlook.best_timetable()
    booked = {each.job.name for each in timetable.bookings}
    unplaced = {name: at for name, at in outlook.displaced.items() if name not in booked and not outlook.may_wait(name)}
    rest = (
        replace(slot, queue=deque(name for name in slot.queue if name not in booked and name not in unplaced))
        for slot in situation.slots
    )
    slots = [*_slots_of(timetable), *(slot for slot in rest if slot.queue)]
    return Decision(slots, unplaced, outlook.review_in, outlook.forecast)


def time_left(situation: Situation) -> float:
    """Return the seconds until the last task should end."""
    outlook = _Outlook(situation)
    floor, running = outlook.floor, max(outlook.left.values(), default=0.0)
    if outlook.is_on_plan and not outlook.displaced:
        return max(running, outlook.in_force(job._replace(spread=0.0) for job in outlook.jobs.values()).end)
    timetable = outlook.best_timetable()
    booked = {each.job.name for each in timetable.bookings}
    rest = sum(min(floor.work(job)) for name, job in outlook.jobs.items() if name not in booked)
    return max(running, timetable.end + rest)


class _Outlook:
    """What follows from a situation. Each part is worked out only if it is needed."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._running, self._finished = map(self._observed, (situation.running, situation.finished))
        self.forecast = Forecast(situation.estimates.tasks, self._finished, self._running)

    def _kind(self, place: Place) -> Kind:
        return self._situation.models.get(place.gpu, ""), place.profile

    def _observed(self, sightings: Iterable[Sighting]) -> list[Observation]:
        models = self._situation.models
        return [(name, (models.get(place.gpu, ""), place.profile), seconds) for name, place, seconds in sightings]

    @cached_property
    def is_on_plan(self) -> bool:
        """A plan that rests on guesses is not worth keeping to."""
        if self._situation.is_upset or any(each.is_guess for each in self._situation.estimates.tasks.values()):
            return False
        given = self.forecast.given
        ended = ((given(name, kind), seconds) for name, kind, seconds in self._finished)
        return not (
            any(estimate and abs(seconds - estimate) > allowance(estimate) for estimate, seconds in ended)
            or any(is_overdue(given(name, kind), seconds) for name, kind, seconds in self._running)
        )

    @cached_property
    def left(self) -> dict[str, float]:
        """The seconds that each running task has left."""
        forecast, left = self.forecast, {}
        for name, kind, elapsed in self._running:
            spread = LEAST_SPREAD if self.is_on_plan else forecast.spread(name)
            left[name] = max(seconds_left(forecast.seconds(name, kind), elapsed, spread), SHORTEST)
        return left

    @cached_property
    def review_in(self) -> float:
        """A task is looked at again once it is overdue, but not before it has run a tenth longer."""
        estimate_of = self.forecast.given if self.is_on_plan else self.forecast.seconds
        waits = (max(due_after(estimate_of(name, kind)) - ran, ran / 10) for name, kind, ran in self._running)
        return max(min(waits, default=math.inf), SHORTEST_REVIEW)

    @cached_property
    def floor(self) -> Floor:
        situation = self._situation
        floor = Floor({gpu: self._offered(gpu, model) for gpu, model in situation.models.items()}, situation.cores)
        for place in situation.instances:
            floor.stand(place)
        for name, place, ran in situation.running:
            variance = 0.0 if self.is_on_plan else variance_of(ran + self.left[name], self.forecast.spread(name))
            floor.occupy(place, self.left[name], variance, situation.cpus.get(name, 0))
        return floor

    def _offered(self, gpu: str, model: str) -> list[tuple[Place, Kind, Size]]:
        situation, offered = self._situation, {}
        in_the_way = [place for place in (*situation.reserved, *situation.avoided) if place.gpu == gpu]
        for size in situation.estimates.sizes.get(model, ()):
            # From the far end, which keeps the first slices together for the sizes that can start only there.
            places = [Place(gpu, size.profile, start, size.span) for start in reversed(size.starts)]
            places = [at for at in places if at not in situation.barred and not any(map(at.overlaps, in_the_way))]
            # Instances with media engines take turns anyway.
            if size.max_count < len(places) and "+me" not in size.profile:
                in_use = {*situation.instances, *(slot.place for slot in situation.slots)}
                places = sorted(places, key=lambda at: at not in in_use)[: size.max_count]
            offered.update({at: (at, (model, size.profile), size) for at in places})
        return list(offered.values())

    @property
    def has_idle_lane(self) -> bool:
        return not all(self.floor.free)

    @cached_property
    def displaced(self) -> dict[str, Place]:
        """The queued tasks that cannot run where they are queued."""
        found = {}
        for slot in self._situation.slots:
            kind, is_open = self._kind(slot.place), slot.place in self.floor.spots
            for name in slot.queue:
                if not (is_open and self.forecast.given(name, kind)) or kind in self._outgrown.get(name, ()):
                    found[name] = slot.place
        return found

    @cached_property
    def _outgrown(self) -> dict[str, set[Kind]]:
        """A guessed task that failed may have lacked memory, so it needs a larger kind, or else its largest."""
        found, spans = {}, {self._kind(place): place.span for place in self.floor.spots}
        for name, place in self._situation.failed_at.items():
            if self._situation.estimates.tasks[name].is_guess:
                largest = max((span for kind, span in spans.items() if self.forecast.given(name, kind)), default=0)
                found[name] = {kind for kind, span in spans.items() if span <= place.span and span < largest}
        return found

    def may_wait(self, name: str) -> bool:
        """True if all that keeps a displaced task from its place is an instance that may yet go."""
        situation, place = self._situation, self.displaced[name]
        is_shut = place in situation.barred or any(map(place.overlaps, situation.reserved))
        return not is_shut and bool(self.forecast.given(name, self._kind(place)))

    @property
    def _horizon(self) -> int:
        return max(TASKS_PER_LANE * len(self.floor.lanes), FEWEST_TASKS)

    @property
    def keeps_busy(self) -> bool:
        """True if the end is far off, and every idle lane is about to get a task. Nothing could then be gained."""
        situation, floor = self._situation, self.floor
        if situation.cpus or sum(len(slot.queue) for slot in situation.slots) <= self._horizon:
            return False
        idle = {lane for lane, free in enumerate(floor.free) if not free}
        unclaimed = set(idle)
        for slot in situation.slots:
            lanes = floor.spots[slot.place].lanes
            if unclaimed.issuperset(lanes) and not floor.not_before.get(slot.place) and not self._is_oversized(slot):
                idle.difference_update(lanes)
            unclaimed.difference_update(lanes)
        return not idle

    def _is_lone_guess(self, name: str) -> bool:
        """A large instance may be wasted on such a task. In a sweep, it at least shows how the others scale."""
        estimate = self._situation.estimates.tasks[name]
        return estimate.is_guess and not estimate.sweep

    def _is_oversized(self, slot: TaskSlot) -> bool:
        """True if the slot's next task is a lone guess, and would be less work on another size."""
        if not slot.queue or not self._is_lone_guess(slot.queue[0]) or slot.place not in self.floor.spots:
            return False
        works = self.floor.work(self._job(slot.queue[0]))
        return works[self.floor.spots[slot.place].kind] > min(works)

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """The queued tasks that can run somewhere. One that needs more cores than there are fails as it starts."""
        jobs = (self._job(name) for slot in self._situation.slots for name in slot.queue)
        return {job.name: job for job in jobs if min(job.times, default=math.inf) < math.inf}

    def _job(self, name: str) -> Job:
        situation, kinds = self._situation, self.floor.kinds
        times = self.forecast.times(name, kinds)
        if closed := self._outgrown.get(name):
            times = [math.inf if kind in closed else each for kind, each in zip(kinds, times)]
        return Job(name, times, self.forecast.spread(name), min(situation.cpus.get(name, 0), situation.cores))

    def in_force(self, jobs: Iterable[Job]) -> Timetable:
        slots, spots, named = self._situation.slots, self.floor.spots, {job.name: job for job in jobs}
        return replayed(self.floor, ((named[name], spots[slot.place]) for slot in slots for name in slot.queue))

    def best_timetable(self) -> Timetable:
        floor, jobs = self.floor, list(self.jobs.values())
        if not jobs:
            return Timetable(floor)
        in_force = None if self.displaced or len(jobs) > self._horizon else self.in_force(jobs)
        if len(jobs) > self._horizon:
            jobs.sort(key=lambda job: (job.name in self.displaced, min(floor.work(job))), reverse=True)
            jobs = jobs[: max(self._horizon, len(self.displaced))]
        deadline = earliest_deadline(floor, jobs)
        trials = TRIALS[: max(MOST_BOOKINGS // len(jobs), 1)]
        found = [laid_out(floor, jobs, deadline * factor, *weights) for factor, *weights in trials]
        favourite = in_force
        if any(map(self._is_oversized, self._situation.slots)):
            # Such a size must earn its place, against a timetable without any.
            frugal = [floor.on_cheapest_kinds(job) if self._is_lone_guess(job.name) else job for job in jobs]
            favourite = laid_out(floor, frugal, deadline, bulk=0, haste=1)
            found += [in_force] if in_force else []
        rating, best = min(((each.rating(), each) for each in found), key=lambda pair: pair[0])
        return favourite if favourite and favourite.rating() * (1 - LEAST_GAIN) <= rating else best


def _slots_of(timetable: Timetable) -> list[TaskSlot]:
    """Tasks that follow each other at one place share a slot."""
    slots: list[TaskSlot] = []
    latest: dict[int, TaskSlot] = {}
    for job, spot, start, _ in sorted(timetable.bookings, key=lambda each: each.start):
        slot = latest.get(spot.lanes[0])
        is_last = slot and slot.place == spot.place and all(latest[lane] is slot for lane in spot.lanes)
        # A slot with media engines must not keep them from one that was booked between its tasks.
        if slot is None or not is_last or timetable.floor.has_media:
            slots.append(slot := TaskSlot(spot.place, start, start))
            latest.update(dict.fromkeys(spot.lanes, slot))
        slot.queue.append(job.name)
    return slots
