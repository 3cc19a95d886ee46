"""The shares that a node holds, one for each workload."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Optional

from ...core.converge import Resource
from ...core.host import Host
from ...core.shapes import require_shape
from ...core.steps import Step
from ...core.store import StateFile
from .plans import shapes
from .plans.share import Share

FILE = StateFile("workloads")


def load(host: Host) -> list[Share]:
    """Return the shares, the most recently stored last. A damaged one counts as none, and is planned anew."""
    return [each for each in _read(host) if isinstance(each, Share)]


def damage(host: Host) -> list[str]:
    return [each for each in _read(host) if isinstance(each, str)]


def _read(host: Host) -> Iterator[Share | str]:
    """Yield each share, or a sentence on what is wrong with it."""
    for fields in FILE.load(host, {"shares": list}).get("shares", ()):
        try:
            require_shape(fields, shapes.SHARE)
            yield Share.from_json(fields)
        except ValueError as error:
            name = fields.get("workload") if isinstance(fields, dict) else None
            whose = f"the stored plan of workload {name}" if isinstance(name, str) else "a workload's stored plan"
            remedy = "The next run of that workload replaces it. If it is no longer declared, move the file aside."
            yield f"{FILE.path}: {whose} is damaged ({error}). {remedy}"


def of_workload(host: Host, workload: str) -> Share | None:
    return next((share for share in load(host) if share.workload == workload), None)


def in_force(host: Host, options: Mapping[str, Any]) -> Share | None:
    """Return the share that a request carries, or else the one that was stored last."""
    return Share.from_json(options["share"]) if options.get("share") else next(reversed(load(host)), None)


def save(host: Host, shares: Sequence[Share]) -> None:
    FILE.save(host, {"shares": [each.as_stored() for each in shares]} if shares else {})


class StoredShare(Resource[Optional[Share], Step]):
    name = "plan"

    def __init__(self, host: Host, workload: str, share: Share | None) -> None:
        self._host, self._workload, self._share = host, workload, share

    def observe(self) -> Share | None:
        return of_workload(self._host, self._workload)

    def plan(self, observed: Share | None, upstream: Sequence[Step]) -> list[Step]:
        if observed == self._share:
            return []
        target = f"workload {self._workload}"
        if self._share is None:
            return [Step("forget_plan", target, "forget this host's share of the plan")]
        services = f"; in the pool, {self._share.figures.services}" if self._share.figures.services else ""
        return [Step("store_plan", target, f"store this host's share of plan {self._share.inputs}{services}")]

    def apply(self, step: Step) -> None:
        self._store(self._share)

    def restore(self, observed: Share | None) -> None:
        if self.observe() != observed:
            self._store(observed)

    def view(self, observed: Share | None, steps: Sequence[Step]) -> Any:
        share = self._share if steps else observed
        return share and {"inputs": share.inputs, "tasks": sorted(share.task_names)}

    def _store(self, share: Share | None) -> None:
        shares = [other for other in load(self._host) if other.workload != self._workload]
        save(self._host, [*shares, share] if share else shares)
