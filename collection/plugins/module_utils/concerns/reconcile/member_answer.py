"""A node's answer to the request `pool_member`: what the controller needs to know of it to plan its pool."""

from __future__ import annotations

import json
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

    @classmethod
    def from_json(cls, rows: Mapping[str, Any], made: Sequence[Any]) -> MemberBatch:
        tasks = {name: KnownTask._make([*facts, at and Place(*at)]) for name, (*facts, at) in rows.items()}
        return cls(tasks, list(map(Place._make, made)))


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
        # Named tuples become lists, because Ansible keeps no other sequence in a variable.
        return dict(json.loads(json.dumps(self._asdict() | {"shares": shares})))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> MemberAnswer:
        return cls._make(fields[name] for name in cls._fields)._replace(
            shares=list(map(Share.from_json, fields["shares"])),
            batches={workload: MemberBatch.from_json(*batch) for workload, batch in fields["batches"].items()},
            timings=Timings(*fields["timings"]),
        )
