"""The shares that a node holds: each is a pool's plan, cut down to this node's GPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Optional

from ..converge import Resource
from ..host import Host
from ..steps import Step
from ..store import StateFile

FILE = StateFile("workloads")
Share = Mapping[str, Any]


def load(host: Host) -> list[Share]:
    """Return the shares, the most recently stored last."""
    return list(FILE.load(host).get("shares", ()))


def find(shares: Sequence[Share], workload: str) -> Share | None:
    return next((share for share in shares if share["workload"] == workload), None)


def task_names(share: Share) -> list[str]:
    """In a timed share, those that began under an earlier plan count too."""
    earlier = [name for stamp in share["hosts"].values() for name in stamp.get("earlier", ())]
    return earlier + [task["name"] for gpu in share["gpus"] for each in gpu["instances"] for task in each["tasks"]]


class StoredShare(Resource[Optional[Share], Step]):
    name = "plan"

    def __init__(self, host: Host, workload: str, share: Share | None) -> None:
        self._host, self._workload, self._share = host, workload, share

    def observe(self) -> Share | None:
        return find(load(self._host), self._workload)

    def plan(self, observed: Share | None, upstream: Sequence[Step]) -> list[Step]:
        if observed == self._share:
            return []
        target = f"workload {self._workload}"
        if self._share is None:
            return [Step("forget_plan", target, "forget this host's share of the plan")]
        return [Step("store_plan", target, f"store this host's share of plan {self._share['inputs']}")]

    def apply(self, step: Step) -> None:
        self._store(self._share)

    def restore(self, observed: Share | None) -> None:
        if self.observe() != observed:
            self._store(observed)

    def view(self, observed: Share | None, steps: Sequence[Step]) -> Any:
        share = self._share if steps else observed
        return share and {"inputs": share["inputs"], "tasks": sorted(task_names(share))}

    def _store(self, share: Share | None) -> None:
        shares = [other for other in load(self._host) if other["workload"] != self._workload]
        shares += [share] if share else []
        FILE.save(self._host, {"shares": shares} if shares else {})
