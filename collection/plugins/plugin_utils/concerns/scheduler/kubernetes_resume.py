"""Puts a Node back in service, once its device plugin has seen the new devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....module_utils.core.converge import Resource, converge
from ....module_utils.core.errors import NotConverged
from ....module_utils.core.steps import Policy, Step
from ....module_utils.core.waiting import wait_for
from ...kubernetes.client import Api, Object, is_ready, labels_of
from ...kubernetes.nodes import get_node, node_path
from ...kubernetes.pods import daemon_set_of, daemon_set_path, is_terminating, pod_name, pod_path, pods_on
from . import change_record
from .change_record import PAUSED, ChangeRecord, is_cordoned, is_drained
from .declaration import Scheduler


def resume(api: Api, scheduler: Scheduler, *, check_mode: bool) -> dict[str, Any]:
    try:
        return converge([Resumption(api, scheduler)], Policy(), check_mode=check_mode)
    except NotReady as error:
        # Raised anew, without the claim that the earlier state was restored. The next run looks at the pods again.
        raise NotConverged(error.cause, where=scheduler.node_name, remedy=NotReady.advice) from error


def unpause(api: Api, node_name: str) -> None:
    api.update(node_path(node_name), lambda node: change_record.unpause_patch(node, change_record.still_paused(node)))


class NotReady(NotConverged):
    advice = "Read those pods' logs, or raise `resume_timeout`, and run again."


@dataclass(frozen=True)
class Observed:
    node: Object
    # Pods that list the node's devices only when they start.
    readers: Sequence[Object]


@dataclass
class Resumption(Resource[Observed, Step]):
    api: Api
    scheduler: Scheduler
    name = "cordon"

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
        if is_cordoned(observed.node) and not change_record.has_own_cordon(observed.node):
            yield f"{self.scheduler.node_name} stays cordoned, because someone else cordoned it"
        if self._has_unknown_plugin(observed):
            yield (
                f"{self.scheduler.node_name} offers NVIDIA devices, but `restart_pods` selects no pod on it. "
                "Its device plugin lists the old devices until it is restarted; add its labels to `restart_pods`."
            )

    def _has_unknown_plugin(self, observed: Observed) -> bool:
        capacity = observed.node.get("status", {}).get("capacity", {})
        offers = any(name.startswith("nvidia.com/") and count != "0" for name, count in capacity.items())
        return offers and not change_record.still_paused(observed.node) and not self._readers()

    def _readers(self) -> list[Object]:
        return change_record.device_readers(self.api, self.scheduler.node_name, self.scheduler.restart_pods)

    def _await_readiness(self) -> None:
        unready = wait_for(self._unready, self.scheduler.resume_timeout)
        if unready:
            held = "; it stays cordoned" if is_cordoned(get_node(self.api, self.scheduler.node_name)) else ""
            raise NotReady(f"after {self.scheduler.resume_timeout:g} s, {' and '.join(unready)}{held}")

    def _unready(self) -> list[str]:
        node = get_node(self.api, self.scheduler.node_name)
        pods = pods_on(self.api, self.scheduler.node_name)
        served = {daemon_set_of(pod) for pod in pods if is_ready(pod) and not is_terminating(pod)}
        missing = [name for name in change_record.record_of(node).awaited if name not in served]
        unready = [f"DaemonSet {name} has no ready pod on it" for name in missing if self._selects(name, node)]
        # A Node with no condition at all has never had a kubelet to report on it.
        is_down = node.get("status", {}).get("conditions") and not is_ready(node)
        return ["the Node is not Ready", *unready] if is_down else unready

    def _selects(self, daemon_set: str, node: Object) -> bool:
        """The change may have removed the DaemonSet, or relabelled the node out of it."""
        found = self.api.get(daemon_set_path(daemon_set))
        return bool(
            found and found["spec"]["template"]["spec"].get("nodeSelector", {}).items() <= labels_of(node).items()
        )
