"""Puts a Node back in service, once it offers pods the devices that it has."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.core.converge import Resource, converge
from ....module_utils.core.errors import NotConverged
from ....module_utils.core.steps import Policy, Step
from ....module_utils.core.waiting import wait_for
from ...kubernetes.client import Api, Object, is_ready, labels_of
from ...kubernetes.nodes import get_node, is_down, node_path
from ...kubernetes.pods import daemon_set_of, daemon_set_path, is_terminating, pod_name, pod_path, pods_on
from ..mlu import offer as mlu_offer
from . import change_record
from .change_record import HOLD, PAUSED, ChangeRecord, is_cordoned, is_drained
from .declaration import Scheduler
from .nvidia.cards import Card
from .nvidia.comparison import Comparison
from .nvidia.offer import Offer, Offers

# Seconds. The kubelet reports a change of its devices within 10.
STATUS_DELAY = 12.0


def resume(api: Api, scheduler: Scheduler, cards: Sequence[Card] | None, *, check_mode: bool) -> dict[str, Any]:
    try:
        return converge([Resumption(api, scheduler, cards)], Policy(), check_mode=check_mode)
    except NotReady as error:
        # Raised anew, without the claim that the earlier state was restored. The next run looks at the pods again.
        raise NotConverged(error.cause, where=scheduler.node_name, remedy=error.advice) from error


def unpause(api: Api, node_name: str) -> None:
    api.update(node_path(node_name), lambda node: change_record.unpause_patch(node, change_record.still_paused(node)))


class NotReady(NotConverged):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause, remedy=advice)
        # `remedy` is added to when the earlier state is restored.
        self.advice = advice


@dataclass(frozen=True)
class Observed:
    node: Object
    # Pods that list the node's devices only when they start.
    readers: Sequence[Object]


@dataclass
class Resumption(Resource[Observed, Step]):
    api: Api
    scheduler: Scheduler
    # The node's GPUs as they are now; None where nothing of them is declared.
    cards: Sequence[Card] | None
    name = "cordon"
    _comparison: Comparison = field(default=Comparison(), init=False)
    # Whether the Node's status was right before its plugin started again, and so may only be old.
    _was_right: bool = field(default=False, init=False)

    def observe(self) -> Observed:
        node = get_node(self.api, self.scheduler.node_name)
        return Observed(node, self._readers() if ChangeRecord.of(node) else [])

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        if not (ChangeRecord.of(observed.node) or is_drained(observed.node)):
            return []
        paused = [key.rpartition(".")[2] for key in change_record.still_paused(observed.node)]
        uncordons = change_record.has_own_cordon(observed.node)
        steps = {
            "restart": observed.readers and f"restart {', '.join(map(pod_name, observed.readers))}",
            "unpause": paused and f"unpause {', '.join(paused)}",
            "resume": "uncordon the node" if uncordons else "mark the change as finished",
        }
        return [Step(action, self.scheduler.node_name, str(summary)) for action, summary in steps.items() if summary]

    def guard(self, steps: Sequence[Step]) -> AbstractContextManager[object]:
        if self.cards and any(step.action in ("restart", "unpause") for step in steps):
            offer = self._offer(get_node(self.api, self.scheduler.node_name))
            self._was_right = offer.has_device_plugin and offer.compare(self.cards, self.scheduler) == Comparison()
        return nullcontext()

    def apply(self, step: Step) -> None:
        if step.action == "restart":
            for pod in self.observe().readers:
                self.api.delete(pod_path(pod))
        elif step.action == "unpause":
            unpause(self.api, step.target)
        else:
            self._await_readiness()
            self.api.update(node_path(step.target), change_record.closing_patch)

    def restore(self, observed: Observed) -> None:
        """Nothing: the change is over, so the GPU Operator's components may run even if the node is not ready."""

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        lifted = bool(steps) and change_record.has_own_cordon(observed.node)
        paused = dict.fromkeys(change_record.still_paused(observed.node), "true" if steps else PAUSED)
        return {"unschedulable": is_cordoned(observed.node) and not lifted, **paused}

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        return {"drained": False}

    def warnings(self, observed: Observed) -> Iterator[str]:
        name = self.scheduler.node_name
        if is_cordoned(observed.node) and change_record.is_held(observed.node):
            yield f"{name} stays cordoned, because it is marked {HOLD}. To release it, remove that and uncordon it."
        elif is_cordoned(observed.node) and not change_record.has_own_cordon(observed.node):
            yield f"{name} stays cordoned, because someone else cordoned it"
        if self.cards is None and self._has_unknown_plugin(observed):
            yield (
                f"{name} offers NVIDIA devices, but `restart_pods` selects no pod on it. "
                "Its device plugin lists the old devices until it is restarted; add its labels to `restart_pods`."
            )

    def unverified(self, observed: Observed) -> list[str]:
        return [f"{self.scheduler.node_name}: {doubt}" for doubt in self._comparison.doubts]

    def _has_unknown_plugin(self, observed: Observed) -> bool:
        capacity = observed.node.get("status", {}).get("capacity", {})
        offers = any(name.startswith("nvidia.com/") and count != "0" for name, count in capacity.items())
        return offers and not change_record.still_paused(observed.node) and not self._readers()

    def _readers(self) -> list[Object]:
        return change_record.device_readers(self.api, self.scheduler.node_name, self.scheduler.restart_pods)

    def _await_readiness(self) -> None:
        timeout = self.scheduler.resume_timeout
        obstacles = wait_for(self._obstacles, timeout)
        if self._was_right and not obstacles:
            time.sleep(min(STATUS_DELAY, timeout))
            obstacles = wait_for(self._obstacles, timeout)
        if obstacles:
            held = "; it stays cordoned" if is_cordoned(get_node(self.api, self.scheduler.node_name)) else ""
            advice = (
                self._comparison.remedy
                or "Read the logs of the device plugin and of any pod that is not ready, or raise `resume_timeout`."
            )
            raise NotReady(f"after {timeout:g} s, {' and '.join(obstacles)}{held}", f"{advice} Then run again.")

    def _obstacles(self) -> list[str]:
        node = get_node(self.api, self.scheduler.node_name)
        if self.cards is not None:
            self._comparison = self._offer(node).compare(self.cards, self.scheduler)
        self._was_right &= not self._comparison.mismatch
        pods = pods_on(self.api, self.scheduler.node_name)
        served = {daemon_set_of(pod) for pod in pods if is_ready(pod) and not is_terminating(pod)}
        record, verifies = change_record.record_of(node), self.scheduler.verify_devices
        awaited = (*record.awaited, *(record.failing_plugins if self.cards and verifies else ()))
        missing = [name for name in awaited if name not in served]
        return [
            *(["the Node is not Ready"] if is_down(node) else []),
            *(f"DaemonSet {name} has no ready pod on it" for name in missing if self._selects(name, node)),
            *([f"it does not offer its devices: {self._comparison.mismatch}"] if self._comparison.mismatch else []),
            *(mlu_offer.awaited(pods, node) if verifies and "mlu" in (record.baseline or ()) else []),
        ]

    def _offer(self, node: Object) -> Offer:
        return Offers(self.api).of(node, self.scheduler, is_changing=True)

    def _selects(self, daemon_set: str, node: Object) -> bool:
        """The change may have removed the DaemonSet, or relabelled the node out of it."""
        found = self.api.get(daemon_set_path(daemon_set))
        return bool(
            found and found["spec"]["template"]["spec"].get("nodeSelector", {}).items() <= labels_of(node).items()
        )
