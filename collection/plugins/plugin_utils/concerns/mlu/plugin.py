"""One group's device plugin as a resource."""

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
from .cluster_state import ClusterState, DaemonSet, GroupLabels
from .comparison import PLUGIN_RESTARTS, Comparison, DaemonSetStep, NodeStep, ObjectStep, title_of
from .offer import mismatch, offered
from .options import MluOptions, PluginGroup
from .podspec import FENCE, SCALARS, PodSpec, items_of
from .updates import Updater

SHOWN_FLAGS = ("mode", "min-dsmlu-unit", "virtualization-num", "mlulink-policy", "enable-device-type")
NAMED_NODES = 5
# A timeout that was too short for the update must not fail the rollback too.
LEAST_ROLLBACK_SECONDS = 60


@dataclass
class Plugin(Resource[ClusterState, Step]):
    api: Api
    group: PluginGroup
    policy: Policy
    _begun: list[Step] = field(default_factory=list)

    name = "mlu_plugin"

    @property
    def declared(self) -> MluOptions:
        return self.group.declared

    def observe(self) -> ClusterState:
        """Every host of a group calls this, so all of the cluster's pods are read only if something differs."""
        named = self.group.nodes or ()
        partial = ClusterState.read(self.api, self.declared, node=named[0] if len(named) == 1 else None)
        for name in named:
            if name not in partial.nodes:
                raise unknown_node(self.api, name, partial.nodes)
        return ClusterState.read(self.api, self.declared, all_pods=True) if self.plan(partial, ()) else partial

    def plan(self, observed: ClusterState, upstream: Sequence[Step]) -> list[Step]:
        return self._compare(observed).steps()

    def apply(self, step: Step) -> None:
        self._begun.append(step)
        updater = Updater(self.api, self.declared.rollout_timeout)
        if isinstance(step, DaemonSetStep):
            updater.roll(step.key, step.changes, step.replaced, step.only)
        elif isinstance(step, ObjectStep):
            self._put(step.body, remove=step.remove)
            if step.action == "create_daemonset":
                updater.wait(self.declared.key)
        elif isinstance(step, NodeStep) and step.labels:
            (updater.move if step.action == "move_node" else updater.label)(step.node, step.labels)

    def restore(self, observed: ClusterState) -> None:
        """Undo each step that was begun, even if undoing a later one fails."""
        updater = Updater(self.api, max(self.declared.rollout_timeout, LEAST_ROLLBACK_SECONDS))
        failures = []
        while self._begun:
            try:
                self._undo(self._begun.pop(), observed, updater)
            except FarfleetError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def running_mode(self, node: str) -> str | None:
        running = ClusterState.read(self.api, self.declared, node=node).running(node)
        return running.mode if running else None

    def _undo(self, step: Step, observed: ClusterState, updater: Updater) -> None:
        if isinstance(step, DaemonSetStep):
            self._roll_back(step, observed, updater)
        elif isinstance(step, ObjectStep):
            earlier = step.body if step.remove else observed.access.get(manifests.path_of(step.body))
            self._put(earlier or step.body, remove=earlier is None)
        elif isinstance(step, NodeStep) and step.labels:
            node = observed.nodes[step.node]
            labels = GroupLabels.before_move(node) or GroupLabels.of(node)
            (updater.move if step.action == "move_node" else updater.label)(step.node, labels)

    def _roll_back(self, step: DaemonSetStep, observed: ClusterState, updater: Updater) -> None:
        daemonset = observed.daemonsets[step.key]
        earlier = {key: daemonset.spec.get(key) for key in step.changes}
        if step.replaced is None:
            updater.roll(step.key, earlier, None, () if daemonset.paused else step.only)
            return
        # After an interrupted run the observed settings may not work either, so go back to the journal's.
        earlier |= daemonset.journal.get("earlier", {})
        restored = daemonset.spec.changed(earlier)
        nodes = self._compare(observed).nodes
        # Nodes that had their turn before are back in service, and keep the new mode.
        done = daemonset.paused and any(
            (running := observed.running(name)) and running.offering != restored.offering
            for name in observed.nodes
            if name not in nodes and daemonset in observed.selecting(name)
        )
        only = [name for name in nodes if daemonset in observed.selecting(name)] if done else None
        selected = {name for name in observed.nodes if daemonset in observed.selecting(name)}
        if only is None and selected & self.group.spared:
            only = sorted(selected - self.group.spared)
        updater.roll(step.key, earlier, daemonset.journal.get("replaced", daemonset.replaced), only)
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

    def view(self, observed: ClusterState, steps: Sequence[Step]) -> Any:
        specs = {key: each.spec for key, each in observed.daemonsets.items()}
        access = {path: title_of(each) for path, each in observed.access.items()}
        nodes = {name: GroupLabels.of(observed.nodes[name]) for name in self._compare(observed).nodes}
        for step in steps:
            if isinstance(step, DaemonSetStep):
                specs[step.key] = specs[step.key].changed(step.changes)
            elif isinstance(step, NodeStep) and step.labels:
                nodes[step.node] = step.labels
            elif isinstance(step, ObjectStep) and step.action == "create_daemonset":
                specs[self.declared.key] = DaemonSet(step.body).spec
            elif isinstance(step, ObjectStep) and step.action == "delete_daemonset":
                del specs[DaemonSet(step.body).key]
            elif isinstance(step, ObjectStep) and step.remove:
                del access[manifests.path_of(step.body)]
            elif isinstance(step, ObjectStep):
                access[manifests.path_of(step.body)] = step.target
        shown = {f"DaemonSet {key}": _shown(spec) for key, spec in specs.items()}
        shown |= {f"Node {name}": each.labels for name, each in nodes.items()}
        return {**shown, "access": sorted(access.values())}

    def report(self, observed: ClusterState, steps: Sequence[Step]) -> dict[str, Any]:
        compared = self._compare(observed)
        ready = (
            self.declared.present and bool(compared.nodes) and not steps and not self.unready(observed, compared.nodes)
        )
        return {
            "daemonset": self.declared.key,
            "pool": self.declared.pool,
            "nodes": {name: offered(observed.nodes[name]) for name in compared.nodes},
            "ready": ready,
        }

    def warnings(self, observed: ClusterState) -> list[str]:
        compared = self._compare(observed)
        return [*self._warnings(compared), *self._sharing_warnings(compared)] if self.declared.present else []

    def _warnings(self, compared: Comparison) -> Iterator[str]:
        declared, image = self.declared, compared.desired.container["image"]
        version = manifests.image_version(image)
        if version and version != declared.version:
            yield f"The image {image} is not the declared plugin {version_text(declared.version)}. Declare `image`."
        if not compared.nodes:
            yield f"No node is in the pool {declared.pool}. Run this task on its hosts, or list them in `nodes`."
        if compared.daemonset.paused and compared.existing and (self.group.waiting or self.group.spared):
            yield f"DaemonSet {declared.key} stays on OnDelete until all of the pool's hosts have been changed."
        labels = compared.daemonset.data["metadata"].get("labels", {})
        if labels.get("app.kubernetes.io/managed-by") == "Helm" and compared.replaced:
            yield f"Helm manages DaemonSet {declared.key}, and an upgrade undoes the mode until farfleet runs again."

    def _sharing_warnings(self, compared: Comparison) -> Iterator[str]:
        if not self.declared.shares_dynamically:
            return
        if compared.desired.has_config_file and not self.declared.device_type:
            yield "If the plugin's config file sets enableDeviceType, remove that or declare `device_type`."
        if any(step.action in PLUGIN_RESTARTS for step in (*compared.steps(), *self._begun)):
            yield compatibility.ONE_CARD_LIMIT

    def unverified(self, observed: ClusterState) -> list[str]:
        compared = self._compare(observed)
        return [] if compared.steps() else self.unready(observed, compared.nodes)

    def unready(self, observed: ClusterState, nodes: Sequence[str]) -> list[str]:
        """Say what still keeps pods from using the mode on these nodes, although the plugin is configured for it."""
        unmet = list(self._unmet(observed, nodes)) if self.declared.present else []
        subject = "Sharing" if self.declared.shares_dynamically else f"Mode {self.declared.mode}"
        return [f"{subject} is not ready yet: {'; '.join(unmet[:NAMED_NODES])}."] if unmet else []

    def _unmet(self, cluster: ClusterState, nodes: Sequence[str]) -> Iterator[str]:
        declared = self.declared
        if declared.shares_dynamically and declared.hami and not any(map(is_ready, cluster.hami_pods)):
            yield "no HAMi scheduler pod is ready"
        # HAMi is told exactly these names.
        told = (declared.core_resource, declared.memory_resource) if declared.shares_dynamically else ()
        for name in nodes:
            pod, node = cluster.plugin_pod(name), cluster.nodes[name]
            if pod is None or not is_ready(pod):
                yield f"{name} has no ready plugin pod"
            elif missing := [each for each in told if each not in offered(node)]:
                yield f"{name} does not offer {' or '.join(missing)}"
            elif difference := mismatch(PodSpec(pod["spec"]), node):
                yield f"{name} does not offer its MLUs: {difference}"

    def _compare(self, observed: ClusterState) -> Comparison:
        return Comparison(observed, self.group, self.policy)


def _shown(spec: PodSpec) -> dict[str, Any]:
    """Only what farfleet may change: other arguments and variables may hold secrets."""
    scalars = (key for key in (*SCALARS, FENCE) if key not in ("command", "serviceAccount"))
    return {
        "flags": [word for name in SHOWN_FLAGS for word in items_of(spec.get(f"flag {name}"))],
        "mounts": sorted(mount["mountPath"] for mount in spec.container.get("volumeMounts", ())),
        **{key: spec.get(key) for key in scalars if spec.get(key)},
    }
