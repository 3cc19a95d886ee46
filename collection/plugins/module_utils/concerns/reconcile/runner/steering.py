"""Keeps the runner's order of tasks and instances, and has it decided anew as tasks end or overrun."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ....core.errors import FarfleetError, Refused
from ....hardware.gpu.model import WHOLE
from ....hardware.gpu.nvml import NoDriver
from ..plans.estimates import Estimates
from ..plans.plan import Place
from . import schedule
from .cards import GpuWorker
from .dispatch.decision import decide
from .dispatch.forecast import Forecast, due_after
from .dispatch.situation import completed, models_of, reserved_in, situation_of
from .events import CREATE, DESTROY, Attempt
from .progress import QUEUED, RUNNING, Progress
from .schedule import TaskSlot

NOT_HELD = "the batch no longer holds its GPU"
RETRY_WHEN_FREE = "Run `farfleet retry` once the GPU is free."


class Steering:
    """For one plan. Without `estimates`, its order is never changed. `warn` is told of each GPU that is lost."""

    def __init__(self, progress: Progress, estimates: Estimates, warn: Callable[[FarfleetError], None]) -> None:
        self._warn = warn
        self.progress, self.is_free = progress, bool(estimates.tasks)
        self.estimates = completed(estimates, progress)
        self.slots = schedule.slots_of(progress.assignment)
        self.reserved = reserved_in(progress.assignment)
        self.models = models_of(progress.assignment, self.estimates)
        self._planned = {run.name: run.end - run.start for _, run in progress.assignment.runs()}
        self._slot_of: dict[str, TaskSlot] = {}
        # Why a GPU takes no more tasks, a place cannot be created, or an instance cannot be destroyed.
        self._lost: dict[str, str] = {}
        self._barred: dict[Place, str] = {}
        self._stuck: dict[Place, str] = {}
        self._forecast: Forecast | None = None
        self._review_at = -math.inf

    @property
    def is_due(self) -> bool:
        return self.is_free and time.monotonic() >= self._review_at

    def open(
        self, card: Callable[[str], GpuWorker], held: Collection[str]
    ) -> list[tuple[Sequence[str], FarfleetError]]:
        """Open the GPUs. Return the tasks that have lost their place and cannot be moved, with the causes.

        The driver may load late at boot, so `NoDriver` is raised: the tasks then stay queued for the next runner.
        """
        if self.is_free:
            self._open_every_card(card, held)
        planned, self.slots, stranded = self.slots, [], list[tuple[Sequence[str], FarfleetError]]()
        for slot in planned:
            if not any(self.progress.status(name) in (QUEUED, RUNNING) for name in slot.queue):
                continue
            try:
                if slot.place.profile != WHOLE and slot.place.gpu not in held:
                    raise Refused(NOT_HELD, remedy=RETRY_WHEN_FREE)
                if any(map(slot.place.overlaps, self.reserved)):
                    raise Refused("a service or other work keeps its slices", remedy=RETRY_WHEN_FREE)
                slot.place = card(slot.place.gpu).canonical(slot.place)
            except NoDriver:
                raise
            except FarfleetError as error:
                if not self.is_free:
                    stranded.append((slot.queue, error))
                    continue
                self.rule_out(slot.place, str(error))
            self.slots.append(slot)
        self._slot_of = {name: slot for slot in self.slots for name in slot.queue}
        return stranded

    def _open_every_card(self, card: Callable[[str], GpuWorker], held: Collection[str]) -> None:
        """A whole card needs no hold, so it counts as the batch's if the plan uses it."""
        whole = {at.gpu for at in self.progress.assignment.places_in_use() if at.profile == WHOLE}
        for uuid, model in self.models.items():
            sizes = self.estimates.sizes.get(model, ())
            if uuid not in (whole if any(size.profile == WHOLE for size in sizes) else held):
                self._lost[uuid] = NOT_HELD
                continue
            try:
                self._respell(model, card(uuid).spellings(sizes))
            except NoDriver:
                raise
            except FarfleetError as error:
                self.lose(uuid, error)

    def waiting(self, gpu: str) -> list[TaskSlot]:
        return schedule.waiting([slot for slot in self.slots if slot.place.gpu == gpu], self.progress.is_startable)

    def seconds(self, name: str, place: Place) -> float:
        """Return what the task should take there, or 0 if that is not known."""
        if self._forecast is None:
            return self._planned.get(name, 0.0)
        return round(self._forecast.seconds(name, (self.models.get(place.gpu, ""), place.profile)), 6)

    def reconsider(self) -> None:
        self._review_at = -math.inf

    def note_start(self, attempt: Attempt) -> None:
        self._review_at = min(self._review_at, time.monotonic() + due_after(attempt.planned_seconds))

    def note_end(self, name: str) -> None:
        """A task that has to run again goes first at the place that it had."""
        self.reconsider()
        slot = self._slot_of.get(name)
        if slot is None or not self.progress.is_startable(name):
            return
        if not any(each is slot for each in self.slots):
            self.slots.insert(0, slot := TaskSlot(slot.place))
            self._slot_of[name] = slot
        if name not in slot.queue:
            slot.queue.appendleft(name)

    def lose(self, gpu: str, error: FarfleetError) -> None:
        self._lost[gpu] = str(error)
        self._warn(error)
        self.reconsider()

    def rule_out(self, place: Place, reason: str) -> None:
        self._barred[place] = reason
        self.reconsider()

    def leave_standing(self, place: Place, reason: str) -> None:
        self._stuck[place] = reason
        self.reconsider()

    def _respell(self, model: str, names: Mapping[str, str]) -> None:
        """Call a model's profiles what the driver does now: the plan may have been made while MIG was off."""
        if all(old == new for old, new in names.items()):
            return
        tasks = dict(self.estimates.tasks)
        for name, each in tasks.items():
            times = {names.get(profile, profile): seconds for profile, seconds in each.seconds.get(model, {}).items()}
            tasks[name] = each._replace(seconds={**each.seconds, model: times})
        sizes = tuple(
            size._replace(profile=names.get(size.profile, size.profile)) for size in self.estimates.sizes[model]
        )
        self.estimates = Estimates(tasks, {**self.estimates.sizes, model: sizes})

    def steer(self, cards: Collection[GpuWorker], cores: int, cpus: Mapping[str, int]) -> dict[str, list[str]]:
        """Decide where the queued tasks go. Return those that can go nowhere, by the reason."""
        made, standing = self.progress.made, {place for card in cards for place in card.instances}
        changing = [card.operation for card in cards if card.operation]
        in_use = [each.place for card in cards for each in card.failures if each.action == DESTROY]
        situation = replace(
            situation_of(self.progress, self.estimates, self.slots, time.time()),
            models={gpu: model for gpu, model in self.models.items() if gpu not in self._lost},
            instances=(standing & made).union(each.place for each in changing if each.action == CREATE),
            reserved=[*self.reserved, *self._stuck],
            avoided=(standing - made).union(standing.intersection(in_use)),
            barred=self._barred,
            cores=cores,
            cpus=cpus,
        )
        decision = decide(situation)
        self.slots, self._forecast = list(decision.slots), decision.forecast
        self._slot_of.update((name, slot) for slot in self.slots for name in slot.queue)
        self._review_at = time.monotonic() + decision.review_in
        unplaced: dict[str, list[str]] = {}
        for name, place in decision.unplaced.items():
            unplaced.setdefault(self._obstacle(place), []).append(name)
        return unplaced

    def _obstacle(self, place: Place) -> str:
        stuck = (reason for other, reason in self._stuck.items() if other.overlaps(place))
        known = self._lost.get(place.gpu) or self._barred.get(place) or next(stuck, None)
        return known or "no size that it can use fits on the batch's GPUs"
