"""A node in virtual time, on which the runner's own decision and its own order of operations run a batch."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.estimates import Estimates
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan, Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import schedule
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch.decision import (
    Sighting,
    Situation,
    decide,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch.forecast import (
    Forecast,
    due_after,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch.situation import (
    reserved_in,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import (
    Assignment,
    BatchSettings,
)
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE


class Span(NamedTuple):
    name: str
    place: Place
    start: float
    end: float


@dataclass
class VirtualNode:
    gpus: Sequence[GpuPlan]
    estimates: Estimates
    # By task, model and profile.
    true_seconds: Callable[[str, str, str], float]
    follows_plan: bool = False
    cores: int = 0
    cpus: Mapping[str, int] = field(default_factory=dict)
    # Creating an instance fails at these places, which the runner learns by trying.
    faulty: Collection[Place] = ()

    def __post_init__(self) -> None:
        assignment = Assignment(tuple(self.gpus), {}, BatchSettings(""))
        self.models = {str(gpu.uuid): gpu.model for gpu in self.gpus}
        self.slots, self.reserved = schedule.slots_of(assignment), reserved_in(assignment)
        self.now, self.review_at, self.forecast = 0.0, 0.0, Forecast(self.estimates.tasks, (), ())
        self.ended: list[Span] = []
        self.running: list[Span] = []
        self.unplaced: list[str] = []
        self.barred: set[Place] = set()
        self.instances = {gpu: dict.fromkeys((at for at in self.reserved if at.gpu == gpu), "") for gpu in self.models}
        self.operations: dict[str, tuple[float, schedule.Operation]] = {}

    def run(self) -> float:
        """Return the makespan."""
        while True:
            self.slots = [slot for slot in self.slots if slot.queue]
            if self.now >= self.review_at:
                self._decide()
            for gpu in self.models:
                self._advance(gpu)
            if not self.running and not self.operations:
                return max((span.end for span in self.ended), default=0.0)
            self._wait()

    def situation(self) -> Situation:
        own = {place for places in self.instances.values() for place in places if place not in self.reserved}
        return Situation(
            self.estimates,
            self.models,
            [replace(slot, queue=deque(slot.queue)) for slot in self.slots],
            running=[Sighting(name, place, self.now - start) for name, place, start, _ in self.running],
            finished=[Sighting(name, place, end - start) for name, place, start, end in self.ended],
            instances=own.union(each.place for _, each in self.operations.values() if each.action == schedule.CREATE),
            reserved=self.reserved,
            barred=self.barred,
            cores=self.cores,
            cpus=self.cpus,
        )

    def _decide(self) -> None:
        self.review_at = math.inf
        if not self.follows_plan:
            decision = decide(self.situation())
            self.slots, self.review_at = list(decision.slots), self.now + decision.review_in
            self.forecast = decision.forecast
            self.unplaced += decision.unplaced

    def _advance(self, gpu: str) -> None:
        slots = [slot for slot in self.slots if slot.place.gpu == gpu]
        busy = [span.place for span in self.running if span.place.gpu == gpu]
        if gpu not in self.operations:
            partitioned = [slot for slot in slots if slot.place.profile != WHOLE]
            destroy_at = {slot.place: slot.destroy_at for slot in slots}
            if operation := schedule.next_operation(partitioned, self.instances[gpu], busy, destroy_at):
                size = next(
                    each for each in self.estimates.sizes[self.models[gpu]] if each.profile == operation.place.profile
                )
                took = size.create if operation.action == schedule.CREATE else size.destroy
                self.operations[gpu] = self.now + took, operation
        busy += [self.operations[gpu][1].place] if gpu in self.operations else []
        for slot in list(schedule.due(slots, busy)):
            wanted = sum(self.cpus.get(name, 0) for name in (slot.queue[0], *(span.name for span in self.running)))
            if wanted <= self.cores and (slot.place.profile == WHOLE or slot.place in self.instances[gpu]):
                name = slot.queue.popleft()
                end = self.now + self.true_seconds(name, self.models[gpu], slot.place.profile)
                self.running.append(Span(name, slot.place, self.now, end))
                expected = self.forecast.seconds(name, (self.models[gpu], slot.place.profile))
                self.review_at = min(self.review_at, self.now + due_after(expected))

    def _wait(self) -> None:
        self.now = min(
            self.review_at, *(span.end for span in self.running), *(at for at, _ in self.operations.values())
        )
        for span in [span for span in self.running if span.end <= self.now]:
            self.running.remove(span)
            self.ended.append(span)
            self.review_at = self.now
        for gpu in [gpu for gpu, (at, _) in self.operations.items() if at <= self.now]:
            action, place = self.operations.pop(gpu)[1]
            if action == schedule.DESTROY:
                del self.instances[gpu][place]
            elif place in self.faulty:
                self.barred.add(place)
                self.review_at = self.now
            else:
                self.instances[gpu][place] = "device"
