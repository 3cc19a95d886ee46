"""Takes one Node over from the GPU Operator's MIG Manager, and gives it back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .....module_utils.concerns.labels.syntax import OWN_PREFIX
from .....module_utils.core.converge import Resource
from .....module_utils.core.errors import Refused
from .....module_utils.core.steps import Step
from .....module_utils.core.waiting import wait_for
from ....kubernetes.client import Api, Object, labels_of
from ....kubernetes.nodes import get_node, node_path
from ....kubernetes.pods import pod_name, pods_on
from ..declaration import Scheduler
from .components import DEPLOY, Components

# The Operator sets this to "true" only where it is missing, so "false" stays.
LABEL = f"{DEPLOY}mig-manager"
# Marks a "false" as farfleet's, so that one which an operator set is never undone.
REPLACED = f"{OWN_PREFIX}replaces-mig-manager"
STATE_LABEL = "nvidia.com/mig.config.state"
TAKE_OVER, GIVE_BACK = "take_over", "give_back"


@dataclass(frozen=True)
class Observed:
    node: Object
    # The label alone says little: the Operator sets it even with its MIG Manager turned off.
    pod: Object | None


@dataclass
class MigManager(Resource[Observed, Step]):
    api: Api
    scheduler: Scheduler
    # Whether farfleet has any of the node's GPUs once this run is done.
    is_replaced: bool
    name = "MIG Manager"

    def observe(self) -> Observed:
        name = self.scheduler.node_name
        return Observed(get_node(self.api, name), Components.among(pods_on(self.api, name)).mig_manager)

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        labels, target = labels_of(observed.node), f"Node {self.scheduler.node_name}"
        if not self.is_replaced:
            return (
                [Step(GIVE_BACK, target, "give it back to the GPU Operator's MIG Manager")]
                if REPLACED in labels
                else []
            )
        # With the mark set, the pod is one that an interrupted run did not wait for.
        if observed.pod is None or not (labels.get(LABEL) == "true" or REPLACED in labels):
            return []
        return [Step(TAKE_OVER, target, f"stop the GPU Operator's MIG Manager on it, with the label {LABEL}=false")]

    def apply(self, step: Step) -> None:
        path = node_path(self.scheduler.node_name)
        if step.action == GIVE_BACK:
            self.api.update(path, _giving_back)
            return
        self.api.update(path, self._taking_over)
        if pod := wait_for(lambda: self.observe().pod, self.scheduler.drain_timeout):
            raise Refused(
                f"MIG Manager ({pod_name(pod)}) has not stopped after {self.scheduler.drain_timeout:g} s",
                where=self.scheduler.node_name,
                remedy="See `kubectl describe pod` for why, or raise `drain_timeout`.",
            )

    def _taking_over(self, node: Object) -> Object:
        require_idle(node)
        return {"metadata": {"labels": {LABEL: "false", REPLACED: "true"}}}

    def restore(self, observed: Observed) -> None:
        labels = {key: labels_of(observed.node).get(key) for key in (LABEL, REPLACED)}
        self.api.update(node_path(self.scheduler.node_name), lambda _: {"metadata": {"labels": labels}})

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        return {LABEL: ("false" if self.is_replaced else "true") if steps else labels_of(observed.node).get(LABEL)}


def require_idle(node: Object) -> None:
    """Stopped in the middle of a change, MIG Manager would leave the Operator's components paused."""
    labels = labels_of(node)
    if labels.get(LABEL) == "true" and labels.get(STATE_LABEL) in ("pending", "rebooting"):
        raise Refused(
            f"the GPU Operator's MIG Manager is changing it ({STATE_LABEL}={labels[STATE_LABEL]})",
            where=node["metadata"]["name"],
            remedy="Let it finish and run again.",
        )


def _giving_back(node: Object) -> Object:
    """A value that someone has changed since is theirs."""
    labels = {LABEL: "true"} if labels_of(node).get(LABEL) == "false" else {}
    return {"metadata": {"labels": {**labels, REPLACED: None}}}
