"""What planning every pool came to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils.concerns.reconcile.member_answer import ReservationRequest
from ...module_utils.concerns.reconcile.plans.share import PoolPlan, Share
from ...module_utils.core.errors import Failure
from ...module_utils.core.json_value import JsonValue
from ...module_utils.core.steps import Step
from ..concerns.reconcile.known_times import Measured


@dataclass(frozen=True)
class PoolNews(JsonValue):
    """What a host has to learn from its pool. One field is set, or none where its stored share still holds."""

    share: Share | None = None
    # The pool's tasks must be measured before it can be planned.
    profiling: Step | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class PoolTimes(JsonValue):
    # None for a workload that is written into the inventory.
    manifest: str | None
    tasks: Mapping[str, Measured]


@dataclass(frozen=True)
class PlannedPools(JsonValue):
    # By host, where there is any.
    news: Mapping[str, PoolNews] = field(default_factory=dict)
    # The text that each outdated plan file should have, by path.
    files: Mapping[str, str] = field(default_factory=dict)
    # By pool, for `farfleet plan -i`. None where a plan still holds, but some hosts' shares were not seen.
    plans: Mapping[str, PoolPlan | None] = field(default_factory=dict)
    # What waits for each host that is sick or under repair.
    notes: tuple[str, ...] = ()
    # By pool, for `farfleet times -i`.
    times: Mapping[str, PoolTimes] = field(default_factory=dict)
    # By host, for the pools that have new tasks.
    reservations: Mapping[str, ReservationRequest] = field(default_factory=dict)

    def plus(self, other: PlannedPools) -> PlannedPools:
        return PlannedPools(
            {**self.news, **other.news},
            {**self.files, **other.files},
            {**self.plans, **other.plans},
            (*self.notes, *other.notes),
            {**self.times, **other.times},
            {**self.reservations, **other.reservations},
        )
