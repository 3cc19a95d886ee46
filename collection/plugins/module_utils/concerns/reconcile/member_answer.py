"""A node's answer to the request `pool_member`: what the controller needs to know of it to plan its pool."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from ...core.errors import Failure
from ...core.json_value import JsonValue
from .plans.plan import Place
from .plans.share import Share, Surveyed

# Seconds, or None for a failure: by GPU model, the task's fingerprint and profile.
TrialTimes = dict[str, dict[str, dict[str, Optional[float]]]]
# Added to a profile's name where its trial was too fast to believe. Earlier releases pass over such a key.
IMPOSSIBLE = " impossible"


class Timings(NamedTuple):
    tasks: TrialTimes
    # Seconds to create and to destroy an instance: by GPU model and profile.
    delays: dict[str, dict[str, list[float]]]


class FinishedRun(NamedTuple):
    """A real run of a task that succeeded. `content` is the task's fingerprint."""

    ended: float
    name: str
    content: str
    sweep: str | None
    model: str
    profile: str
    seconds: float

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> FinishedRun:
        run = cls(**fields)
        words = run.name, run.content, run.sweep or "", run.model, run.profile
        if not (all(isinstance(word, str) for word in words) and run.ended > 0 and 0 < run.seconds < math.inf):
            raise ValueError("a field has a wrong value")
        return run


class KnownTask(NamedTuple):
    status: str
    content: str
    spec: str
    # For a running task: by the plan that it began under.
    seconds_left: float | None
    place: Place | None


class Reservation(NamedTuple):
    """What a run leaves on each host of a pool before it gives out new tasks."""

    id: str = ""
    # On some hosts: the tasks that the pool's other hosts are about to get.
    elsewhere: Mapping[str, Sequence[str]] = {}


@dataclass(frozen=True)
class ReservationRequest(JsonValue):
    workload: str
    onto: Surveyed
    elsewhere: Mapping[str, Sequence[str]]


class MemberBatch(NamedTuple):
    """What a node's journal says of a workload: its tasks, and the instances that the runner has made."""

    tasks: Mapping[str, KnownTask]
    made: Sequence[Place]
    journal: str = ""
    reservation: Reservation = Reservation()
    # Why the journal cannot be read. The rest is then empty.
    damage: Failure | None = None

    def surveyed(self, share: Share | None) -> Surveyed:
        return Surveyed.of(self.journal, share, self.reservation.id)


@dataclass(frozen=True)
class MemberAnswer(JsonValue):
    # As `node_info` returns them, and the UUIDs that `devices` selects, where that is declared.
    gpus: Sequence[Mapping[str, Any]]
    selected: Sequence[str] | None
    cores: int | None
    shares: Sequence[Share]
    # A sentence for each card that cannot be read.
    lost: Sequence[str] = ()
    # The UUIDs that have an owner, from whom the host's declaration may move them.
    movable: Sequence[str] = ()
    # Why the GPUs could not be read or selected. The node then tells only what it holds.
    failure: Failure | None = None
    # The rest is filled in only where tasks are run or profiled. The key is hidden by `specs.masked`.
    masked_key: str = ""
    salt: str = ""
    batches: Mapping[str, MemberBatch] = field(default_factory=dict)
    timings: Timings = field(default_factory=lambda: Timings({}, {}))
    runs: Sequence[FinishedRun] = ()
    held_gpus: Sequence[str] = ()
    task_cores: int | None = None
