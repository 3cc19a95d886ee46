"""Evicts a cordoned Node's pods, each once, as `kubectl drain --ignore-daemonsets --delete-emptydir-data` does."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import Any

from ....module_utils.core.converge import Resource
from ....module_utils.core.errors import Refused
from ....module_utils.core.steps import Step
from ....module_utils.core.waiting import wait_for
from ...kubernetes.client import Api, Object
from ...kubernetes.errors import Forbidden, Rejected, TryLater
from ...kubernetes.labels import tolerates
from ...kubernetes.nodes import get_node
from ...kubernetes.owners import lost_work, stays
from ...kubernetes.pods import (
    UNFINISHED,
    controller_of,
    devices_of,
    is_terminating,
    pod_name,
    pod_path,
    pods_on,
    uid_of,
)
from .change_record import PAUSED_FIRST, is_cordoned, is_drained, is_paused_by
from .declaration import Scheduler

CORDON = {"key": "node.kubernetes.io/unschedulable", "value": "", "effect": "NoSchedule"}
# The Job controller and the scheduler may each back off for 10 s before a replacement has a node.
REPLACEMENT_SECONDS = 25.0


@dataclass(frozen=True)
class Occupants:
    """A node's unfinished pods, by what a drain does with them."""

    leaving: tuple[Object, ...]
    # DaemonSets' pods and static pods.
    staying: tuple[Object, ...]
    # They came in spite of the cordon. Evicting one would only bring the next.
    arrived: tuple[Object, ...]
    # The work that evicting `leaving` would lose.
    losses: tuple[str, ...]


@dataclass
class Evictions(Resource[Occupants, Step]):
    api: Api
    scheduler: Scheduler
    # Waits until there are no obstacles, or fails with a remedy once `drain_timeout` is over.
    wait: Callable[[Callable[[], list[str]], str], None]
    name = "pods"
    # Pods go by uid, since a StatefulSet gives a pod's name to its successor.
    _stays: dict[str, bool] = field(default_factory=dict, init=False)
    _targets: dict[str, Object] = field(default_factory=dict, init=False)
    _evicted: set[str] = field(default_factory=set, init=False)
    # When to ask again for an eviction that was put off, and why it was.
    _deferred: dict[str, tuple[float, str]] = field(default_factory=dict, init=False)
    # For a pod that may return: how many pods its controller had, and whether its replacement still has no node.
    _replicas: dict[str, int] = field(default_factory=dict, init=False)
    _unsettled: list[Object] = field(default_factory=list, init=False)

    def observe(self) -> Occupants:
        pods = pods_on(self.api, self.scheduler.node_name)
        self._stays |= {uid_of(pod): stays(self.api, pod) for pod in pods if uid_of(pod) not in self._stays}
        staying = [pod for pod in pods if self._stays[uid_of(pod)]]
        arrived = [pod for pod in pods if pod not in staying and self._has_arrived(pod)]
        leaving = [pod for pod in pods if pod not in staying and pod not in arrived]
        at_stake = [pod for pod in leaving if not (is_terminating(pod) or uid_of(pod) in self._evicted)]
        losses = () if self.scheduler.evict_unmanaged else tuple(lost_work(self.api, at_stake))
        return Occupants(tuple(leaving), tuple(staying), tuple(arrived), losses)

    def plan(self, observed: Occupants, upstream: Sequence[Step]) -> list[Step]:
        node_name = self.scheduler.node_name
        if observed.losses:
            remedy = "Let that work finish, or set `evict_unmanaged: true` in `farfleet_scheduler`."
            raise Refused(f"refusing to evict {'; '.join(observed.losses)}", where=node_name, remedy=remedy)
        if claimants := [_with_devices(pod) for pod in observed.arrived if devices_of(pod)]:
            raise Refused(
                f"{'; '.join(claimants)}, and was put on the node in spite of the cordon",
                where=node_name,
                remedy=f"Stop that workload, or remove its `nodeName` or its toleration of {CORDON['key']}.",
            )
        names = ", ".join(map(pod_name, observed.leaving))
        return [Step("evict", node_name, f"evict {names}")] if names else []

    def apply(self, step: Step) -> None:
        def evict_all() -> list[str]:
            # A pod may have arrived just ahead of the cordon, and a Job may have used up its retries meanwhile.
            observed = self.observe()
            self.plan(observed, ())
            new = {uid_of(pod): pod for pod in observed.leaving if uid_of(pod) not in self._targets}
            self._targets |= new
            self._replicas |= {uid: len(self._nodes_of_siblings(pod)) for uid, pod in new.items() if _may_return(pod)}
            return [f"{pod_name(pod)} {self._evict(pod)}" for pod in observed.leaving]

        self.wait(evict_all, "Loosen the PodDisruptionBudget, let the work finish")
        self._unsettled = wait_for(self._awaiting_replacement, min(REPLACEMENT_SECONDS, self.scheduler.drain_timeout))

    def restore(self, observed: Occupants) -> None:
        """Nothing to do: the evicted pods' controllers replace them."""

    def view(self, observed: Occupants, steps: Sequence[Step]) -> Any:
        return [] if steps else list(map(pod_name, observed.leaving))

    def report(self, observed: Occupants, steps: Sequence[Step]) -> dict[str, Any]:
        return {"drained": True}

    def warnings(self, observed: Occupants) -> Iterator[str]:
        node_name = self.scheduler.node_name
        for pod in observed.arrived:
            yield f"{pod_name(pod)} runs on {node_name} in spite of the cordon. It asks for no GPU or MLU, so it stays."
        for pod in (each for each in observed.staying if devices_of(each) and not is_paused_by(each, PAUSED_FIRST)):
            yield (
                f"{_with_devices(pod)}, and stays on {node_name}: a drain does not evict DaemonSet pods or static pods."
            )
        for pod in filter(_may_return, observed.leaving or self._unsettled):
            yield f"{_with_devices(pod)}, and the cordon does not keep its replacement off {node_name}."

    @cached_property
    def _was_drained(self) -> bool:
        """Whether the node was drained already. It is read when first needed, which is before the cordon."""
        node = get_node(self.api, self.scheduler.node_name)
        return is_drained(node) and is_cordoned(node)

    def _has_arrived(self, pod: Object) -> bool:
        if uid_of(pod) in self._targets:
            return False
        if self._targets:
            return _passes_cordon(pod) or any(_are_siblings(pod, target) for target in self._targets.values())
        # What an earlier drain let stay, a repeated one lets stay too.
        return self._was_drained and _passes_cordon(pod) and bool(controller_of(pod)) and not devices_of(pod)

    def _awaiting_replacement(self) -> list[Object]:
        """Return the evicted pods that could take a device here again, until their replacements have a node."""

        def is_replaced(uid: str) -> bool:
            nodes = self._nodes_of_siblings(self._targets[uid])
            return all(nodes) and len(nodes) >= self._replicas[uid]

        return [self._targets[uid] for uid in self._replicas if not is_replaced(uid)]

    def _nodes_of_siblings(self, pod: Object) -> list[str | None]:
        pods = self.api.items(pod_path(pod).rpartition("/")[0], fieldSelector=UNFINISHED)
        return [each["spec"].get("nodeName") for each in pods if _are_siblings(pod, each) and not is_terminating(each)]

    def _evict(self, pod: Object) -> str:
        """Ask for its eviction if that is due, and return why it is still there."""
        uid = uid_of(pod)
        if is_terminating(pod) or uid in self._evicted:
            return "is still terminating"
        not_before, obstacle = self._deferred.get(uid, (0.0, ""))
        if time.monotonic() < not_before:
            return obstacle
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            self.api.request_once("POST", f"{pod_path(pod)}/eviction", eviction)
        except TryLater as error:
            state = "is protected" if "disruption budget" in error.cause else "cannot be evicted yet"
            obstacle = f"{state} ({error.cause})"
            self._deferred[uid] = time.monotonic() + (error.seconds or 0), obstacle
            return obstacle
        except Forbidden as error:
            if "NamespaceTerminating" in error.reasons:
                return "is in a namespace that is being deleted"
            if "pods/eviction" in error.cause:
                raise
            raise self._refusal(pod, error.cause) from error
        except Rejected as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise self._refusal(pod, error.cause) from error
        else:
            self._evicted.add(uid)
        return "is still terminating"

    def _refusal(self, pod: Object, reason: str) -> Refused:
        cause = f"{pod_name(pod)} cannot be evicted: {reason}"
        remedy = "Remove the rule that forbids the eviction, or move the pod yourself, and run again."
        return Refused(cause, where=self.scheduler.node_name, remedy=remedy)


def _passes_cordon(pod: Object) -> bool:
    """It tolerates the cordon, or its maker named the node. The scheduler's choice leaves no trace in managedFields."""
    writers = pod["metadata"].get("managedFields", ())
    return tolerates(pod, CORDON) or any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in writers)


def _may_return(pod: Object) -> bool:
    return bool(controller_of(pod) and devices_of(pod)) and _passes_cordon(pod)


def _are_siblings(pod: Object, other: Object) -> bool:
    first, second = controller_of(pod), controller_of(other)
    return bool(first and second and first["uid"] == second["uid"])


def _with_devices(pod: Object) -> str:
    return f"{pod_name(pod)} asks for {', '.join(devices_of(pod))}"
