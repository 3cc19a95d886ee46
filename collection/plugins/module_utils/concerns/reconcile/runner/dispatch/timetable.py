"""Lays tasks out on a node's slices and cores, and rates the result by when it is likely to end.

Times are seconds from now. A lane is a memory slice at which some instance can start, so two instances share memory
exactly if they share a lane.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...plans.estimates import Size
from ...plans.plan import Place
from .forecast import Kind

# How much a task's own length, and the wait before it, add to the uncertainty of its end.
OWN_DOUBT, START_DOUBT = 0.85, 0.1
# Larger instances insure against no wider spread than this, since they would cost more than they save.
MOST_HEDGED = 0.35
# The scale of a logistic distribution whose standard deviation is 1.
LOGISTIC_SCALE = math.sqrt(3) / math.pi
# The part of a start's variance that reaches the task's end. Later decisions even out the rest.
CARRIED_VARIANCE = 0.3


class Spot(NamedTuple):
    """A place where an instance may be."""

    place: Place
    lanes: range
    # Its position among the node's kinds.
    kind: int
    # Seconds to clear the slices and create the instance.
    setup: float
    # The positions, among its GPU's spots, of those that it overlaps.
    rivals: tuple[int, ...]


class Job(NamedTuple):
    """A queued task. `times` has one for each of the node's kinds: infinite where it cannot run."""

    name: str
    times: Sequence[float]
    spread: float
    cores: int


class Booking(NamedTuple):
    job: Job
    spot: Spot
    start: float
    end: float


class Floor:
    """The spots of a node's GPUs, and when running tasks will leave them."""

    def __init__(self, offered: Mapping[str, Sequence[tuple[Place, Kind, Size]]], cores: int) -> None:
        self.kinds = list(dict.fromkeys(kind for own in offered.values() for _, kind, _ in own))
        self.lanes: list[Place] = []
        self.by_gpu: dict[str, list[Spot]] = {}
        for gpu, own in offered.items():
            first, starts = len(self.lanes), sorted({place.start for place, _, _ in own})
            self.lanes += [Place(gpu, "", start, 1) for start in starts]
            self.by_gpu[gpu] = [
                Spot(
                    place,
                    range(
                        first + starts.index(place.start), first + bisect_right(starts, place.start + place.span - 1)
                    ),
                    self.kinds.index(kind),
                    size.create + size.destroy,
                    rivals,
                )
                for (place, kind, size), rivals in zip(own, _rivals(tuple(Place("", *at[1:]) for at, _, _ in own)))
            ]
        self.spots = {spot.place: spot for own in self.by_gpu.values() for spot in own}
        # The least part of the node that an instance of each kind takes.
        self.shares = [
            min(len(spot.lanes) for spot in self.spots.values() if spot.kind == kind) / len(self.lanes)
            for kind in range(len(self.kinds))
        ]
        self.free = [0.0] * len(self.lanes)
        # The variance of the time at which each lane is free.
        self.variances = [0.0] * len(self.lanes)
        self.standing: list[Place | None] = [None] * len(self.lanes)
        self.cores_free = [0.0] * cores
        # For conflicts that lanes do not show: over media engines, or with an instance that is at no spot.
        self.not_before: dict[Place, float] = {}
        self.has_media = any("+me" in profile for _, profile in self.kinds)

    def stand(self, place: Place) -> None:
        for lane in self.spots[place].lanes if place in self.spots else ():
            self.standing[lane] = place

    def occupy(self, place: Place, seconds: float, variance: float, cores: int) -> None:
        own = self.by_gpu.get(place.gpu, [])
        for spot in [own[at] for at in self.spots[place].rivals] if place in self.spots else own:
            if spot.place.overlaps(place):
                self.not_before[spot.place] = max(self.not_before.get(spot.place, 0.0), seconds)
                if place.start <= spot.place.start < place.start + place.span:
                    self.free[spot.lanes[0]], self.variances[spot.lanes[0]] = seconds, variance
        self.cores_free = sorted([*self.cores_free[cores:], *[seconds] * min(cores, len(self.cores_free))])

    def work(self, job: Job) -> list[float]:
        """Return the job's work on each kind, in seconds of the whole node. Its cores count if they are scarcer."""
        if not job.cores:
            return [seconds * share for seconds, share in zip(job.times, self.shares)]
        least = job.cores / len(self.cores_free)
        return [seconds * max(share, least) for seconds, share in zip(job.times, self.shares)]

    def on_cheapest_kinds(self, job: Job) -> Job:
        """Return the job, able to run only on the kinds where its work is least."""
        least = min(works := self.work(job))
        return job._replace(times=[seconds if work == least else math.inf for seconds, work in zip(job.times, works)])


class Timetable:
    """Jobs in the order that they were booked. Each starts once those before it have left its lanes."""

    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self.bookings: list[Booking] = []
        self._free, self._variances, self._standing = list(floor.free), list(floor.variances), list(floor.standing)
        self._cores_free, self._not_before = list(floor.cores_free), dict(floor.not_before)

    @property
    def end(self) -> float:
        return max((each.end for each in self.bookings), default=0.0)

    def offer(self, spot: Spot) -> tuple[float, float]:
        """Return when a job could start on the spot, and for how long its lanes would be idle, added up."""
        first, stop = spot.lanes.start, spot.lanes.stop
        free = self._free[first:stop]
        start = max(self._not_before.get(spot.place, 0.0), self._all_free(spot.lanes)[0])
        if self._standing[first:stop].count(spot.place) < len(free):
            start += spot.setup
        return start, start * len(free) - sum(free)

    def _all_free(self, lanes: range) -> tuple[float, float]:
        """Return the mean and variance of the time when the last of the lanes is free.

        The last of several uncertain ends is on average later than each of them, so merging instances costs time.
        """
        mean, variance = self._free[lanes[0]], self._variances[lanes[0]]
        for lane in lanes[1:]:
            free, own = self._free[lane], self._variances[lane]
            if own and variance and self._standing[lane] != self._standing[lane - 1]:
                doubt = LOGISTIC_SCALE * math.sqrt(variance + own)
                is_last = (1 + math.tanh((free - mean) / doubt / 2)) / 2
                mean, variance = mean + _overrun(free - mean, doubt), variance + is_last * (own - variance)
            elif free > mean:
                mean, variance = free, own
        return mean, variance

    def cores_ready(self, job: Job) -> float:
        return self._cores_free[job.cores - 1] if job.cores else 0.0

    def book(self, job: Job, spot: Spot, *, with_cores: bool = True) -> None:
        start = max(self.offer(spot)[0], self.cores_ready(job) if with_cores else 0.0)
        end = start + job.times[spot.kind]
        variance = variance_of(job.times[spot.kind], job.spread) + CARRIED_VARIANCE * self._all_free(spot.lanes)[1]
        for lane in spot.lanes:
            self._free[lane], self._variances[lane], self._standing[lane] = end, variance, spot.place
        if self.floor.has_media:
            own = self.floor.by_gpu[spot.place.gpu]
            self._not_before.update((own[at].place, end) for at in spot.rivals)
        if job.cores and with_cores:
            # Take the cores that are freed last, and leave the others for a job that could start sooner.
            stop = bisect_right(self._cores_free, start)
            self._cores_free[stop - job.cores : stop] = [end] * job.cores
            self._cores_free.sort()
        self.bookings.append(Booking(job, spot, start, end))

    def rating(self) -> float:
        """Estimate the mean of the last end: a deadline that one job is likely to miss, plus the overruns of it."""
        ends = [(each.end, _doubt(each.job, each.start, each.end - each.start)) for each in self.bookings]
        early, late = 0.0, max(end + 10 * doubt for end, doubt in ends)
        for _ in range(10):
            middle = (early + late) / 2
            misses = sum(1 - math.tanh((middle - end) / doubt / 2) for end, doubt in ends) / 2
            early, late = (middle, late) if misses > 1 else (early, middle)
        return late + sum(_overrun(end - late, doubt) for end, doubt in ends)


def replayed(floor: Floor, order: Iterable[tuple[Job, Spot]]) -> Timetable:
    timetable = Timetable(floor)
    for job, spot in order:
        timetable.book(job, spot, with_cores=False)
    if any(each.job.cores for each in timetable.bookings):
        # Cores go to whichever task is ready first, on any GPU.
        by_start, timetable = sorted(timetable.bookings, key=lambda each: each.start), Timetable(floor)
        for each in by_start:
            timetable.book(each.job, each.spot)
    return timetable


def earliest_deadline(floor: Floor, jobs: Sequence[Job]) -> float:
    """Return about the earliest time by which the jobs' work fits, if each takes its least work that is so short."""
    choices = [sorted(pair for pair in zip(floor.work(job), job.times) if pair[0] < math.inf) for job in jobs]
    fastest = [min(own, key=lambda pair: pair[1])[0] for own in choices]

    def fits(deadline: float) -> bool:
        needed = sum(
            next((work for work, seconds in own if seconds <= deadline), hurried)
            for own, hurried in zip(choices, fastest)
        )
        return needed * len(floor.free) <= sum(deadline - free for free in floor.free if free < deadline)

    early, late = 0.0, max(min(job.times) for job in jobs)
    while not fits(late):
        early, late = late, late * 2
    for _ in range(6):
        middle = (early + late) / 2
        early, late = (early, middle) if fits(middle) else (middle, late)
    return late


def laid_out(floor: Floor, jobs: Sequence[Job], deadline: float, bulk: float, haste: float) -> Timetable:
    """Book each job where its work, the idle time that it causes and its likely overrun of the deadline are least.

    Long jobs go first. With a `bulk` of 1 their size counts as much as their length, with 0 not at all, and below 0
    small ones go before large ones. `haste` is the weight of the overrun.
    """
    timetable, soonest, lanes = Timetable(floor), min(floor.free), len(floor.free)

    def overrun(job: Job, start: float, seconds: float) -> float:
        return haste * _overrun(start + seconds - deadline, _doubt(job, start, seconds))

    def urgency(job: Job) -> float:
        choices = zip(floor.work(job), job.times, floor.shares)
        _, seconds, share = min(
            (work + overrun(job, soonest, seconds), seconds, share)
            for work, seconds, share in choices
            if work < math.inf
        )
        return float(seconds * share**bulk)

    offers = {gpu: [(*timetable.offer(spot), spot) for spot in own] for gpu, own in floor.by_gpu.items()}
    for job in sorted(jobs, key=urgency, reverse=True):
        least, chosen, ready, works = math.inf, None, timetable.cores_ready(job), floor.work(job)
        # By kind, the last offer that was weighed. One that is no better in any way is passed over.
        weighed = [(math.inf, 0.0, 0)] * len(works)
        for own in offers.values():
            for start, idle, spot in own:
                other = weighed[spot.kind]
                if start >= other[0] and idle >= other[1] and len(spot.lanes) >= other[2]:
                    continue
                if (cost := works[spot.kind] + idle / lanes) < least:
                    weighed[spot.kind] = start, idle, len(spot.lanes)
                    seconds, begins = job.times[spot.kind], max(start, ready)
                    # A spot may block more lanes than others of its kind. The last term prefers the earlier of equals.
                    cost += seconds * (len(spot.lanes) / lanes - floor.shares[spot.kind]) + 1e-6 * start
                    if (cost := cost + overrun(job, begins, seconds)) < least:
                        least, chosen = cost, spot
        if chosen:
            timetable.book(job, chosen)
            own = offers[chosen.place.gpu]
            for at in chosen.rivals:
                own[at] = (*timetable.offer(own[at][2]), own[at][2])
    return timetable


@lru_cache(maxsize=64)
def _rivals(places: tuple[Place, ...]) -> list[tuple[int, ...]]:
    return [tuple(at for at, other in enumerate(places) if place.overlaps(other)) for place in places]


def variance_of(seconds: float, spread: float) -> float:
    return (min(spread, MOST_HEDGED) * seconds) ** 2


def _doubt(job: Job, start: float, seconds: float) -> float:
    return min(job.spread, MOST_HEDGED) * (OWN_DOUBT * seconds + START_DOUBT * start)


def _overrun(lateness: float, doubt: float) -> float:
    """Return the mean time past a deadline, for an end that has a logistic distribution."""
    return lateness if lateness > 30 * doubt else doubt * math.log1p(math.exp(lateness / doubt))
