"""One pool's device plugin as a resource."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.concerns.mlu.model import version_text
from ....module_utils.core.converge import Resource
from ....module_utils.core.errors import FarfleetError
from ....module_utils.core.steps import Policy, Step
from ...kubernetes.client import Api, Object, is_ready
from ...kubernetes.nodes import unknown_node
from . import compatibility, manifests, releases
from .options import Declaration
from .planning import SWITCHES, NodeStep, Planner, Put, Roll, Target
from .podspec import FENCE, SCALARS, PodSpec, items_of
from .rollout import Rollouts
from .snapshot import DaemonSet, Membership, Snapshot, offered

SHOWN_FLAGS = ("mode", "min-dsmlu-unit", "virtualization-num", "mlulink-policy", "enable-device-type")
NAMED_NODES = 5
# If too short a timeout was the trouble, it must not fail the way back too.
LEAST_ROLLBACK_SECONDS = 60
# Offered in every mode, and not for pods.
CARD_COUNT = "cambricon.com/real-mlu-counts"


@dataclass
class Plugin(Resource[Snapshot, Step]):
    api: Api
    target: Target
    policy: Policy
    _begun: list[Step] = field(default_factory=list)

    name = "mlu_plugin"

    @property
    def declared(self) -> Declaration:
        return self.target.declared

    def observe(self) -> Snapshot:
        """Every host of a pool asks, so the whole cluster is read only if a glance shows that something differs."""
        named = self.target.nodes or ()
        glance = Snapshot.take(self.api, self.declared, full=False, node=named[0] if len(named) == 1 else None)
        for name in named:
            if name not in glance.nodes:
                raise unknown_node(self.api, name, glance.nodes)
        return Snapshot.take(self.api, self.declared, full=True) if self.plan(glance, ()) else glance

    def plan(self, observed: Snapshot, upstream: Sequence[Step]) -> list[Step]:
        return self._planner(observed).steps()

    def apply(self, step: Step) -> None:
        self._begun.append(step)
        rollouts = Rollouts(self.api, self.declared.rollout_timeout)
        if isinstance(step, Roll):
            rollouts.roll(step.key, step.changes, step.replaced, step.only)
        elif isinstance(step, Put):
            self._put(step.body, remove=step.remove)
            if step.action == "create_daemonset":
                rollouts.wait(self.declared.key)
        elif isinstance(step, NodeStep) and step.membership:
            (rollouts.move if step.moves else rollouts.label)(step.node, step.membership)

    def restore(self, observed: Snapshot) -> None:
        """Undo each step that was begun, even if undoing a later one fails."""
        failures = []
        while self._begun:
            try:
                self._undo(self._begun.pop(), observed)
            except FarfleetError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def running_mode(self, node: str) -> str | None:
        running = Snapshot.take(self.api, self.declared, full=False, node=node).running(node)
        return running.mode if running else None

    def _undo(self, step: Step, observed: Snapshot) -> None:
        if isinstance(step, Roll):
            self._roll_back(step, observed)
        elif isinstance(step, Put):
            earlier = step.body if step.remove else observed.access.get(manifests.path_of(step.body))
            self._put(earlier or step.body, remove=earlier is None)
        elif isinstance(step, NodeStep) and step.membership:
            node = observed.nodes[step.node]
            membership = Membership.before_move(node) or Membership.of(node)
            (self._rollbacks.move if step.moves else self._rollbacks.label)(step.node, membership)

    def _roll_back(self, step: Roll, observed: Snapshot) -> None:
        daemonset = observed.daemonsets[step.key]
        earlier = {key: daemonset.spec.get(key) for key in step.changes}
        if step.replaced is None:
            self._rollbacks.roll(step.key, earlier, None, () if daemonset.paused else None)
            return
        # After an interrupted run, what was observed is itself unproven.
        earlier |= daemonset.journal.get("earlier", {})
        restored = daemonset.spec.changed(earlier)
        nodes = self._planner(observed).nodes
        # Nodes that had their turn before are back in service, and keep the new mode.
        done = daemonset.paused and any(
            (running := observed.running(name)) and running.offering != restored.offering
            for name in observed.nodes
            if name not in nodes and daemonset in observed.selecting(name)
        )
        only = [name for name in nodes if daemonset in observed.selecting(name)] if done else None
        self._rollbacks.roll(step.key, earlier, daemonset.journal.get("replaced", daemonset.replaced), only)
        if not done and restored.mode not in releases.API_MODES:
            for body in observed.access_of(step.key).values():
                self._put(body, remove=True)

    def _put(self, body: Object, *, remove: bool) -> None:
        path = manifests.path_of(body)
        metadata = {key: value for key, value in body["metadata"].items() if key not in ("uid", "resourceVersion")}
        if remove:
            self.api.delete(path)
        elif self.api.get(path):
            self.api.patch(path, body | {"metadata": metadata})
        else:
            self.api.create(path.rpartition("/")[0], body | {"metadata": metadata})

    def view(self, observed: Snapshot, steps: Sequence[Step]) -> Any:
        shown: dict[str, Any] = {}
        specs = {key: each.spec for key, each in observed.daemonsets.items()}
        access = {path: f"{each['kind']} {each['metadata']['name']}" for path, each in observed.access.items()}
        members = {name: Membership.of(observed.nodes[name]) for name in self._planner(observed).nodes}
        for step in steps:
            if isinstance(step, Roll):
                specs[step.key] = specs[step.key].changed(step.changes)
            elif isinstance(step, NodeStep) and step.membership:
                members[step.node] = step.membership
            elif isinstance(step, Put):
                is_daemonset = step.body["kind"] == "DaemonSet"
                things: dict[str, Any] = specs if is_daemonset else access
                key = DaemonSet(step.body).key if is_daemonset else manifests.path_of(step.body)
                things[key] = DaemonSet(step.body).spec if is_daemonset else step.target
                if step.remove:
                    del things[key]
        shown |= {f"DaemonSet {key}": _shown(spec) for key, spec in specs.items()}
        shown |= {f"Node {name}": member.labels for name, member in members.items()}
        return shown | {"access": sorted(access.values())}

    def report(self, observed: Snapshot, steps: Sequence[Step]) -> dict[str, Any]:
        planner = self._planner(observed)
        ready = self.declared.present and bool(planner.nodes) and not steps and not any(self._unmet(planner))
        return {
            "daemonset": self.declared.key,
            "pool": self.declared.pool,
            "nodes": {name: offered(observed.nodes[name]) for name in planner.nodes},
            "ready": ready,
        }

    def warnings(self, observed: Snapshot) -> list[str]:
        return list(self._doubts(self._planner(observed))) if self.declared.present else []

    def _doubts(self, planner: Planner) -> Iterator[str]:
        declared, image = self.declared, planner.desired.container["image"]
        version = manifests.image_version(image)
        if version and version != declared.version:
            yield f"The image {image} is not the declared plugin {version_text(declared.version)}. Declare `image`."
        if not planner.nodes:
            yield f"No node is in the pool {declared.pool}. Run this task on its hosts, or list them in `nodes`."
        if planner.daemonset.paused and planner.existing and self.target.waiting:
            yield f"DaemonSet {declared.key} stays on OnDelete until all of the pool's hosts have had their turn."
        labels = planner.daemonset.data["metadata"].get("labels", {})
        if labels.get("app.kubernetes.io/managed-by") == "Helm" and planner.desired.differences(
            planner.original, planner.wanted
        ):
            yield f"Helm manages DaemonSet {declared.key}, and an upgrade undoes the mode until farfleet runs again."
        if not declared.shares_dynamically:
            return
        if not declared.device_type and (planner.desired.flag("config-file") or planner.desired.get("env CONFIG_FILE")):
            yield "If the plugin's config file sets enableDeviceType, remove that or declare `device_type`."
        steps = planner.steps()
        if any(step.action in SWITCHES for step in (*steps, *self._begun)):
            yield compatibility.ONE_CARD_LIMIT
        if not steps and (unmet := list(self._unmet(planner))):
            yield f"Sharing is not ready yet: {'; '.join(unmet[:NAMED_NODES])}."

    def _unmet(self, planner: Planner) -> Iterator[str]:
        """Say what keeps pods from using the mode, whatever the arguments are."""
        snapshot, declared = planner.snapshot, self.declared
        if declared.shares_dynamically and declared.hami and not any(map(is_ready, snapshot.hami_pods)):
            yield "no HAMi scheduler pod is ready"
        for name in planner.nodes:
            pod, resources = snapshot.plugin_pod(name), offered(snapshot.nodes[name])
            if pod is None or not is_ready(pod):
                yield f"{name} has no ready plugin pod"
            elif declared.shares_dynamically:
                wanted = (declared.core_resource, declared.memory_resource)
                yield from (f"{name} does not offer {each}" for each in wanted if each not in resources)
            elif not resources.keys() - {CARD_COUNT}:
                yield f"{name} offers no MLUs"

    @property
    def _rollbacks(self) -> Rollouts:
        return Rollouts(self.api, max(self.declared.rollout_timeout, LEAST_ROLLBACK_SECONDS))

    def _planner(self, observed: Snapshot) -> Planner:
        return Planner(observed, self.target, self.policy)


def _shown(spec: PodSpec) -> dict[str, Any]:
    """Only what farfleet may change: other arguments and variables may hold secrets."""
    return {
        "flags": [word for name in SHOWN_FLAGS for word in items_of(spec.get(f"flag {name}"))],
        "mounts": sorted(mount["mountPath"] for mount in spec.container.get("volumeMounts", ())),
        **{
            key: spec.get(key)
            for key in (*SCALARS, FENCE)
            if spec.get(key) and key not in ("command", "serviceAccount")
        },
    }
