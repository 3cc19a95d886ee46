"""A node's answer to the request `pool_member`: what the controller needs to know of it to plan its pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .plans.plan import Place
from .plans.share import Share


class Timings(NamedTuple):
    # Seconds, or None for a failure: by GPU model, the task's fingerprint and profile.
    tasks: dict[str, dict[str, dict[str, float | None]]]
    # Seconds to create and to destroy an instance: by GPU model and profile.
    delays: dict[str, dict[str, list[float]]]


class KnownTask(NamedTuple):
    status: str
    content: str
    spec: str
    # For a running task: by the plan that it began under.
    seconds_left: float | None
    place: Place | None


class MemberBatch(NamedTuple):
    """What a node's journal says of a workload: its tasks, and the instances that the runner has made."""

    tasks: Mapping[str, KnownTask]
    made: Sequence[Place]

    def to_json(self) -> dict[str, Any]:
        tasks = {name: [*task[:-1], list(task.place or ())] for name, task in self.tasks.items()}
        return {"tasks": tasks, "made": list(map(list, self.made))}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> MemberBatch:
        rows = fields["tasks"].items()
        tasks = {name: KnownTask._make([*facts, Place(*place) if place else None]) for name, (*facts, place) in rows}
        return cls(tasks, [Place(*place) for place in fields["made"]])


class MemberAnswer(NamedTuple):
    # As `node_info` returns them, and the UUIDs that `devices` selects, where that is declared.
    gpus: Sequence[Mapping[str, Any]]
    selected: Sequence[str] | None
    cores: int | None
    shares: Sequence[Share]
    # The rest is filled in only where tasks are run or profiled. The key is hidden by `specs.masked`.
    masked_key: str = ""
    salt: str = ""
    batches: Mapping[str, MemberBatch] = {}
    timings: Timings = Timings({}, {})
    held_gpus: Sequence[str] = ()
    task_cores: int | None = None

    def to_json(self) -> dict[str, Any]:
        shares = [share.to_json() for share in self.shares]
        batches = {workload: batch.to_json() for workload, batch in self.batches.items()}
        return {**self._asdict(), "shares": shares, "batches": batches, "timings": self.timings._asdict()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> MemberAnswer:
        return cls._make(fields[name] for name in cls._fields)._replace(
            shares=list(map(Share.from_json, fields["shares"])),
            batches={workload: MemberBatch.from_json(batch) for workload, batch in fields["batches"].items()},
            timings=Timings(**fields["timings"]),
        )
