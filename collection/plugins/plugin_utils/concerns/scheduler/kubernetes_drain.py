"""Takes a Node out of service: cordon, evict, pause the GPU Operator's components. All of it, or none."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ....module_utils.concerns.scheduler.drain import require_room
from ....module_utils.core.converge import Resource, converge
from ....module_utils.core.errors import NotConverged, Refused
from ....module_utils.core.steps import Policy, Step
from ....module_utils.core.waiting import wait_for
from ...kubernetes.client import Api, Object, labels_of
from ...kubernetes.labels import NodeMarks
from ...kubernetes.nodes import all_nodes, get_node, node_path
from ...kubernetes.pods import pod_name, pods_on
from . import change_record
from .change_record import DRAINED, PAUSED, PAUSED_FIRST, PAUSED_LAST, ChangeRecord, is_cordoned, is_drained
from .declaration import Scheduler
from .evictions import Evictions


@dataclass
class Outage:
    """One drain of one node, and what its resources share."""

    api: Api
    scheduler: Scheduler
    baseline: Mapping[str, str] | None = None
    # Held while counting and cordoning, so that two forks cannot together exceed max_unavailable.
    turn: Callable[[], AbstractContextManager[object]] = nullcontext
    # Drained nodes that a real run would have resumed by now; for a preview.
    disregarded: Collection[str] = ()

    def drain(self, *, check_mode: bool) -> dict[str, Any]:
        def attempt() -> dict[str, Any]:
            evictions = Evictions(self.api, self.scheduler, self.wait)
            pauses = [Pause(self, "GPU Operator", PAUSED_FIRST), Pause(self, "DRA driver", PAUSED_LAST)]
            return converge([Cordon(self), evictions, *pauses], Policy(), check_mode=check_mode)

        try:
            return attempt()
        except NotConverged:
            # A pod was scheduled after the node was read and before it was cordoned. A second attempt evicts it.
            return attempt()

    def announce(self) -> None:
        """Record a change that needs no drain, so that the device plugin is restarted even if this run dies."""
        self.api.update(self.path, lambda node: self.record_for(node).patch({}))

    @property
    def name(self) -> str:
        return self.scheduler.node_name

    @property
    def path(self) -> str:
        return node_path(self.name)

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + self.scheduler.drain_timeout

    def wait(self, obstacles: Callable[[], list[str]], remedy: str) -> None:
        remaining = wait_for(obstacles, self._deadline - time.monotonic())
        if remaining:
            cause = f"not drained after {self.scheduler.drain_timeout:g} s: {'; '.join(remaining)}"
            raise Refused(cause, where=self.name, remedy=f"{remedy}, or raise `drain_timeout`.")

    def record_for(self, node: Object) -> ChangeRecord:
        """Return the record to write: the node's present one, or a new one."""
        earlier = ChangeRecord.of(node)
        if earlier and earlier.baseline is not None and self.baseline is not None:
            return replace(earlier, baseline={**self.baseline, **earlier.baseline})
        if earlier:
            return replace(earlier, baseline=None)
        return replace(ChangeRecord.begun(self.api, self.name, self.scheduler.restart_pods), baseline=self.baseline)

    def require_room(self) -> None:
        others = all_nodes(self.api, labelSelector=DRAINED).keys() - {self.name, *self.disregarded}
        require_room(self.name, others, self.scheduler.limit)


@dataclass
class Cordon(Resource[Object, Step]):
    outage: Outage
    name = "cordon"

    def observe(self) -> Object:
        node = get_node(self.outage.api, self.outage.name)
        if not is_drained(node):
            self.outage.require_room()
            # site.yml has checked already, with the taints that it is about to set or remove.
            if self.outage.baseline is None:
                taints, selectors = NodeMarks.of(node).taints.values, self.outage.scheduler.restart_pods
                change_record.require_way_back(self.outage.api, self.outage.name, selectors, taints)
        return node

    def plan(self, observed: Object, upstream: Sequence[Step]) -> list[Step]:
        # Once an operator has drained the node too, site.yml must no longer put it back.
        is_taken_over = self.outage.baseline is None and change_record.record_of(observed).baseline is not None
        if is_drained(observed) and is_cordoned(observed) and not is_taken_over:
            return []
        summary = "note the drain" if is_cordoned(observed) else "cordon the node"
        return [Step("cordon", self.outage.name, summary)]

    def apply(self, step: Step) -> None:
        def cordon(node: Object) -> Object:
            change = self.outage.record_for(node)
            change = replace(change, cordoned=change.cordoned or not is_cordoned(node))
            return change.patch({DRAINED: "true"}) | {"spec": {"unschedulable": True}}

        with self.outage.turn():
            was_counted = is_drained(self.observe())
            self.outage.api.update(self.outage.path, cordon)
            if not was_counted:
                # Another controller does not share this one's lock, and may have cordoned a node meanwhile.
                self.outage.require_room()

    def restore(self, observed: Object) -> None:
        earlier = ChangeRecord.of(observed)

        def undo(node: Object) -> Object:
            patch = change_record.closing_patch(node)
            return patch | earlier.patch({DRAINED: None}) if earlier else patch

        if not is_drained(observed):
            self.outage.api.update(self.outage.path, undo)

    def view(self, observed: Object, steps: Sequence[Step]) -> Any:
        return {"unschedulable": bool(steps) or is_cordoned(observed)}


@dataclass(frozen=True)
class Unpaused:
    # The labels of those that are not paused, and the pods that pausing must stop.
    running: tuple[str, ...]
    pods: tuple[str, ...]


@dataclass
class Pause(Resource[Unpaused, Step]):
    """The GPU Operator's components hold the driver open, which stops a change of MIG mode."""

    outage: Outage
    name: str
    # The labels that select its components.
    keys: Sequence[str]

    def observe(self) -> Unpaused:
        api, name = self.outage.api, self.outage.name
        labels = labels_of(get_node(api, name))
        present = [key for key in self.keys if labels.get(key) in ("true", PAUSED)]
        pods = [pod for pod in pods_on(api, name) if change_record.is_paused_by(pod, present)] if present else []
        return Unpaused(tuple(key for key in present if labels[key] == "true"), tuple(map(pod_name, pods)))

    def plan(self, observed: Unpaused, upstream: Sequence[Step]) -> list[Step]:
        names = [key.rpartition(".")[2] for key in observed.running] or observed.pods
        return [Step("pause", self.outage.name, f"pause {', '.join(names)}")] if names else []

    def apply(self, step: Step) -> None:
        def pause(node: Object) -> Object:
            change = self.outage.record_for(node)
            running = [key for key in self.keys if labels_of(node).get(key) == "true"]
            change = replace(change, paused=tuple(sorted({*change.paused, *running})))
            return change.patch(dict.fromkeys(running, PAUSED))

        self.outage.api.update(self.outage.path, pause)
        self.outage.wait(
            lambda: [f"{pod} has not stopped" for pod in self.observe().pods], "See `kubectl describe pod` for why"
        )

    def restore(self, observed: Unpaused) -> None:
        self.outage.api.update(self.outage.path, lambda node: change_record.unpause_patch(node, observed.running))

    def view(self, observed: Unpaused, steps: Sequence[Step]) -> Any:
        return dict.fromkeys(observed.running, PAUSED if steps else "true")
