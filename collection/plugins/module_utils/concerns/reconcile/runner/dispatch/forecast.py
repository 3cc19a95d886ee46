"""Corrects the estimates by what the batch's tasks have taken so far."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple, Optional

from ...plans.estimates import Estimate

# A GPU model and a profile.
Kind = tuple[str, str]
# A task's name, where it ran, and how long it took or has run so far.
Observation = tuple[str, Kind, float]
# Tasks that learn from each other: their sweep, and whether their times are guesses.
Group = tuple[Optional[str], bool]
# A task keeps to its estimate if it is off by no more than this part of it, plus these seconds for starting up.
TOLERANCE, STARTUP = 0.05, 0.5
# Past this multiple of its estimate a task may hang, so it is expected to run on for as long as it has been past it.
HUNG_AFTER = 1.5
# A spread is the standard deviation of the logarithm of a task's true time.
LEAST_SPREAD, MOST_SPREAD = 0.02, 1.0
# How many finished tasks the assumed spread weighs as much as.
SPREAD_WEIGHT = 2.0
# Shorter times are raised to this, or a search for a deadline might never end.
SHORTEST = 1e-6


class _Prior(NamedTuple):
    """What is assumed of a group before any of its tasks has run."""

    spread: float
    # How many finished tasks the estimates weigh as much as: for all sizes together, and for one size.
    weight: float
    size_weight: float


# By whether the group is a sweep, and whether its times are guesses. Unrelated tasks say little about a size.
_PRIORS = {
    (True, True): _Prior(0.5, 0.0, 0.1),
    (True, False): _Prior(0.3, 0.3, 0.5),
    (False, True): _Prior(1.0, 0.0, 20.0),
    (False, False): _Prior(0.3, 4.0, 20.0),
}


class _Lesson(NamedTuple):
    """Factors for a group's estimates: on each size that it has run on, and on the others."""

    by_kind: Mapping[Kind, float]
    factor: float
    spread: float


def allowance(estimate: float) -> float:
    return TOLERANCE * estimate + STARTUP


def due_after(estimate: float) -> float:
    return estimate + allowance(estimate)


def is_overdue(estimate: float, elapsed: float) -> bool:
    return estimate > 0 and elapsed > due_after(estimate)


def seconds_left(estimate: float, elapsed: float, spread: float) -> float:
    """Return how much longer a running task should take. One that is far overdue runs on for about as long again."""
    if estimate <= 0 or elapsed <= 0:
        return max(estimate, elapsed)
    # The mean of a log-normal time, given that it is over `elapsed`.
    out = min(math.log(elapsed / estimate) / spread + spread / 2, 5.0)
    mean = estimate * math.erfc((out - spread) / math.sqrt(2)) / math.erfc(out / math.sqrt(2))
    return max(mean - elapsed, elapsed - HUNG_AFTER * estimate)


class Forecast:
    """A sweep's tasks learn from each other. So do the other guessed tasks, and the other timed ones."""

    def __init__(
        self, estimates: Mapping[str, Estimate], finished: Iterable[Observation], running: Iterable[Observation]
    ) -> None:
        self._estimates = estimates
        self._errors: dict[Group, dict[Kind, list[float]]] = {}
        self._lessons: dict[Group, _Lesson] = {}
        self._learn(finished)
        # Short tasks end first, so those that have ended would make the rest look shorter than they are.
        self._learn([(name, kind, ran) for name, kind, ran in running if is_overdue(self.seconds(name, kind), ran)])

    def given(self, name: str, kind: Kind) -> float:
        """Return the estimate as it was handed over, or 0 if there is none."""
        return self._estimates[name].seconds.get(kind[0], {}).get(kind[1], 0.0) if name in self._estimates else 0.0

    def seconds(self, name: str, kind: Kind) -> float:
        """Return the corrected estimate, or 0 if there is none."""
        lesson = self._lesson(name)
        return self.given(name, kind) * lesson.by_kind.get(kind, lesson.factor)

    def times(self, name: str, kinds: Iterable[Kind]) -> list[float]:
        """Return the corrected estimate for each kind: infinite where the task cannot run."""
        (by_kind, factor, _), seconds = self._lesson(name), self._estimates[name].seconds
        return [
            max(SHORTEST, seconds[kind[0]].get(kind[1], math.inf) * by_kind.get(kind, factor))
            if kind[0] in seconds
            else math.inf
            for kind in kinds
        ]

    def spread(self, name: str) -> float:
        return self._lesson(name).spread

    def _group(self, name: str) -> Group:
        estimate = self._estimates.get(name)
        return (estimate.sweep, estimate.is_guess) if estimate else (None, False)

    def _lesson(self, name: str) -> _Lesson:
        if (group := self._group(name)) not in self._lessons:
            self._lessons[group] = _lesson_from(self._errors.get(group, {}), _PRIORS[group[0] is not None, group[1]])
        return self._lessons[group]

    def _learn(self, observations: Iterable[Observation]) -> None:
        for name, kind, seconds in observations:
            if seconds > 0 and (given := self.given(name, kind)) > 0:
                self._errors.setdefault(self._group(name), {}).setdefault(kind, []).append(math.log(seconds / given))
        self._lessons.clear()


def _lesson_from(errors: Mapping[Kind, Sequence[float]], prior: _Prior) -> _Lesson:
    """`errors` are logarithms of true times over estimates. Medians keep a task that hung from misleading."""
    every = [error for own in errors.values() for error in own]
    if not every:
        return _Lesson({}, 1.0, prior.spread)
    common = median(every) * len(every) / (len(every) + prior.weight)
    shifts = {
        kind: common + (median(own) - common) * len(own) / (len(own) + prior.size_weight)
        for kind, own in errors.items()
    }
    cap, misses = 3 * prior.spread, (error - shift for kind, shift in shifts.items() for error in errors[kind])
    squares = sum(miss * miss if -cap < miss < cap else cap * cap for miss in misses)
    spread = math.sqrt((squares + SPREAD_WEIGHT * prior.spread**2) / (len(every) + SPREAD_WEIGHT))
    by_kind = {kind: math.exp(shift) for kind, shift in shifts.items()}
    return _Lesson(by_kind, math.exp(common), min(max(spread, LEAST_SPREAD), MOST_SPREAD))
