"""A pool's plan, and one host's share of it. Both are stored as the planner's JSON with a few more keys."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .estimates import NO_ESTIMATES, Estimates
from .plan import VERSION, Figures, GpuPlan, Place


@dataclass(frozen=True)
class Stamp:
    """What a host's share was made for. The share is out of date once one of these hashes differs."""

    # Of the tasks, the settings and the pool's host names.
    basis: str
    # Of the host's GPUs.
    hardware: str
    # These two are for `mode: run`: a hash of the host's own tasks, and those that began under an earlier plan.
    work: str | None = None
    earlier: Mapping[str, Place] | None = None

    def to_json(self) -> dict[str, Any]:
        earlier = None if self.earlier is None else {name: list(place) for name, place in self.earlier.items()}
        return {key: value for key, value in {**vars(self), "earlier": earlier}.items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Stamp:
        earlier = {name: Place(*at) for name, at in fields["earlier"].items()} if "earlier" in fields else None
        return cls(fields["basis"], fields["hardware"], fields.get("work"), earlier)


@dataclass(frozen=True)
class PoolPlan:
    workload: str
    # A hash of all that the plan was made from.
    inputs: str
    figures: Figures
    stamps: Mapping[str, Stamp]
    gpus: tuple[GpuPlan, ...]

    @classmethod
    def of(cls, shares: Iterable[Share]) -> PoolPlan:
        ordered = sorted(shares, key=lambda share: share.host)
        # After an interrupted rollout, the shares may come from plans with different ends.
        longest = max(ordered, key=lambda share: share.figures.makespan)
        gpus = tuple(gpu for share in ordered for gpu in share.gpus)
        return cls(longest.workload, longest.inputs, longest.figures, {each.host: each.stamp for each in ordered}, gpus)

    def shares(self) -> dict[str, Share]:
        gpus: dict[str, list[GpuPlan]] = {}
        for gpu in self.gpus:
            gpus.setdefault(gpu.node, []).append(gpu)
        return {
            host: Share(self.workload, self.inputs, self.figures, host, stamp, tuple(gpus.get(host, ())))
            for host, stamp in self.stamps.items()
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            **self.figures.to_json(),
            "workload": self.workload,
            "inputs": self.inputs,
            "hosts": {host: stamp.to_json() for host, stamp in self.stamps.items()},
            "gpus": [gpu.to_json() for gpu in self.gpus],
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> PoolPlan:
        stamps = {host: Stamp.from_json(stamp) for host, stamp in fields["hosts"].items()}
        gpus = tuple(map(GpuPlan.from_json, fields["gpus"]))
        return cls(fields["workload"], fields["inputs"], Figures.from_json(fields), stamps, gpus)


class Surveyed(NamedTuple):
    """A workload on a node, as a run found it. Another run's hand-over changes this, and a runner's work does not."""

    # The journal's id, a hash of the stored share, and the reservation's id. Each is empty where there is none.
    journal: str
    share: str
    reservation: str
    # The reservation that this run makes itself.
    own: str = ""

    @classmethod
    def of(cls, journal: str, share: Share | None, reservation: str) -> Surveyed:
        stored = share and json.dumps(share.as_stored(), sort_keys=True)
        return cls(journal, hashlib.sha256(stored.encode()).hexdigest()[:16] if stored else "", reservation)

    def still_holds(self, now: Surveyed) -> bool:
        is_undisturbed = now.reservation in (self.reservation, self.own or self.reservation)
        return is_undisturbed and (now.journal, now.share) == (self.journal, self.share)


@dataclass(frozen=True)
class Share:
    """A pool's plan, cut down to one host's GPUs. The figures are still those of the whole pool."""

    workload: str
    inputs: str
    figures: Figures
    host: str
    stamp: Stamp
    gpus: tuple[GpuPlan, ...]
    # With `mode: run`, on some hosts: the tasks of each of the pool's other hosts.
    elsewhere: Mapping[str, Sequence[str]] | None = None
    # Only on the way to the node, where the batch stores them. They improve from run to run, which changes no share.
    estimates: Estimates = field(default=NO_ESTIMATES, compare=False)
    # Also only on the way to the node: the state that it was planned for, and may be handed over onto.
    onto: Surveyed | None = field(default=None, compare=False)

    @property
    def task_names(self) -> list[str]:
        """With `mode: run`, those that began under an earlier plan count too."""
        planned = (run.name for gpu in self.gpus for instance in gpu.instances for run in instance.tasks)
        return [*(self.stamp.earlier or ()), *planned]

    def to_json(self) -> dict[str, Any]:
        more: dict[str, Any] = {"elsewhere": self.elsewhere, "estimates": self.estimates.to_json() or None}
        more["onto"] = self.onto and list(self.onto)
        return {**PoolPlan.of([self]).to_json(), **{key: value for key, value in more.items() if value is not None}}

    def as_stored(self) -> dict[str, Any]:
        return replace(self, estimates=NO_ESTIMATES, onto=None).to_json()

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Share:
        (share,) = PoolPlan.from_json(fields).shares().values()
        estimates = Estimates.from_json(fields.get("estimates", {}))
        onto = Surveyed(*fields["onto"]) if "onto" in fields else None
        return replace(share, elsewhere=fields.get("elsewhere"), estimates=estimates, onto=onto)
