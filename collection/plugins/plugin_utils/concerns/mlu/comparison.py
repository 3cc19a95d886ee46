"""Compares a group's declaration with the cluster, and lists the steps for its DaemonSet, access and nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ....module_utils.core.errors import InvalidInput, Refused, Unsupported
from ....module_utils.core.steps import Disruption, OptIn, Policy, Step
from ...kubernetes.client import Object, is_ready, labels_of
from ...kubernetes.labels import NodeMarks, blocking_taints, tolerates
from ...kubernetes.pods import daemon_set_of, is_static, pod_name
from . import compatibility, manifests, releases
from .cluster_state import RECORD, SHARING_LABEL, ClusterState, DaemonSet, GroupLabels
from .offer import offered
from .options import DEFAULT_POOL, VENDOR_DAEMONSET, MluOptions, PluginGroup
from .podspec import FENCE, PLUGIN_NAME, POOL_LABEL, PROGRAM, PodSpec, Settings

NAMED_PODS = 5
PLUGIN_RESTARTS = ("create_daemonset", "roll_out", "move_node")


@dataclass(frozen=True)
class ObjectStep(Step):
    """Creates, corrects or deletes an API object."""

    body: Object = field(default_factory=dict)
    remove: bool = False


@dataclass(frozen=True)
class DaemonSetStep(Step):
    """Changes a DaemonSet's pod template, and replaces its pods."""

    key: str = ""
    changes: Settings = field(default_factory=dict)
    # The overwritten settings to record. None keeps the record, for a change that leaves the mode alone.
    replaced: Settings | None = None
    # The only nodes whose pods are replaced, the DaemonSet staying paused for the rest; None for all.
    only: tuple[str, ...] | None = None


@dataclass(frozen=True)
class NodeStep(Step):
    """Relabels a node. Without `labels`, it only reports what a DaemonSetStep does to the node."""

    node: str = ""
    labels: GroupLabels | None = None


@dataclass(frozen=True)
class Comparison:
    cluster: ClusterState
    group: PluginGroup
    policy: Policy

    def steps(self) -> list[Step]:
        self._require_manageable()
        steps = [*self._grants(), *self._fences(), *self._daemonset_steps(), *self._node_steps()]
        steps += [*self._deletions(), *self._unfencing(), *self._revocations()]
        if self.declared.present and any(step.action in PLUGIN_RESTARTS for step in steps):
            self._require_tolerated()
        return steps

    @property
    def declared(self) -> MluOptions:
        return self.group.declared

    @cached_property
    def existing(self) -> DaemonSet | None:
        return self.cluster.daemonsets.get(self.declared.key)

    @cached_property
    def daemonset(self) -> DaemonSet:
        return self.existing or DaemonSet(manifests.new_daemonset(self.declared))

    @property
    def own(self) -> bool:
        """Whether farfleet made the DaemonSet, or will."""
        return self.existing is None or self.existing.pool is not None

    @cached_property
    def original(self) -> PodSpec:
        """The spec without farfleet's changes, and with all that others have made since."""
        return self.daemonset.spec.changed(self.daemonset.replaced)

    @cached_property
    def account(self) -> str | None:
        """The service account that the mode uses, if it uses any."""
        if not self.declared.uses_api:
            return None
        name: str = self.original.get("serviceAccountName") or "default"
        # Every pod in the namespace may run as `default`, so it is given no rights.
        return self.declared.daemonset if name == "default" and name not in self.cluster.entitled else name

    @property
    def _keeps_mode(self) -> bool:
        """With `state: absent`, a DaemonSet gets its original settings back unless it is farfleet's or still in use."""
        return self.own or self.group.is_in_use

    @cached_property
    def wanted(self) -> Settings:
        if not self.declared.present:
            kept = self.daemonset.replaced if self._keeps_mode else {}
            return {key: self.daemonset.spec.get(key) for key in kept}
        switched = self.account if self.account != (self.original.get("serviceAccountName") or "default") else None
        settings = manifests.required_settings(self.declared, self.original, own=self.own, account=switched)
        return settings | ({"pool": self.declared.pool} if self.own else {})

    @cached_property
    def desired(self) -> PodSpec:
        return self.original.changed(self.wanted)

    @cached_property
    def replaced(self) -> Settings:
        """The original values of the settings that the declaration overwrites."""
        return self.desired.differences(self.original, self.wanted)

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        if self.group.nodes is not None:
            return self.group.nodes
        belonging = (name for name, node in self.cluster.nodes.items() if self._belongs(name, node))
        return tuple(name for name in belonging if name not in self.group.spared)

    @cached_property
    def wanted_labels(self) -> dict[str, GroupLabels]:
        pool = self.declared.pool if self.own and self.declared.present else None
        is_selected_by_it = self.desired.data.get("nodeSelector", {}).get(SHARING_LABEL) == "on"
        sharing = self.declared.shares_dynamically or (self.declared.present and is_selected_by_it)
        return {name: GroupLabels.of(self.cluster.nodes[name]).joined(pool, sharing=sharing) for name in self.nodes}

    def _belongs(self, name: str, node: Object) -> bool:
        labels = GroupLabels.of(node)
        if labels.pool:
            return self.own and labels.pool == self.declared.pool
        if not self.declared.present:
            return RECORD.load(node) is not None and (not self.own or self.declared.pool == DEFAULT_POOL)
        if labels.pool is None and labels.sharing != "on" and not offered(node):
            return False
        if self.own:
            return self.declared.pool == DEFAULT_POOL
        return self.desired.selects(name, labels.joined(None, sharing=True).labels_on(node))

    @cached_property
    def _others(self) -> list[DaemonSet]:
        return [each for key, each in self.cluster.daemonsets.items() if key != self.declared.key]

    def _selects_later(self, spec: PodSpec, name: str) -> bool:
        node = self.cluster.nodes[name]
        return spec.selects(name, self.wanted_labels[name].labels_on(node) if name in self.nodes else labels_of(node))

    def _require_manageable(self) -> None:
        declared, where = self.declared, f"DaemonSet {self.declared.key}"
        if not declared.present:
            return
        if not (self.daemonset.is_plugin or PROGRAM in self.original.words):
            raise InvalidInput("it does not run Cambricon's device plugin", where=where, remedy="Correct `daemonset`.")
        if self.daemonset.pool not in (None, declared.pool):
            cause = f"it serves the pool {self.daemonset.pool}, not {declared.pool}"
            raise InvalidInput(cause, where=where, remedy="Give each pool a `daemonset` of its own.")
        if any(" " in word and ("device-plugin" in word or "-mode" in word) for word in self.original.words):
            remedy = f"Make its command {PROGRAM}, with each flag an item of `args`."
            raise Unsupported("a shell script starts the plugin, and hides its flags", where=where, remedy=remedy)
        image = self.desired.container["image"]
        version = manifests.image_version(image)
        if version and (missing := compatibility.missing_mode(declared.mode, version)):
            remedy = "Declare an `image` that supports the mode."
            raise Unsupported(f"its image is {image}, and {missing}", where=where, remedy=remedy)
        for name in self.nodes:
            if not self._selects_later(self.desired, name):
                remedy = "Label the node as its selector asks, or give the host a `pool`."
                raise InvalidInput(f"its node selector or affinity excludes {name}", where=where, remedy=remedy)
            for pod in self.cluster.pods.get(name, ()):
                if is_static(pod) and PLUGIN_NAME.search(pod_name(pod)):
                    remedy = "Remove its manifest from the node; a DaemonSet then takes its place."
                    raise Unsupported(f"the plugin runs as the static pod {pod_name(pod)}", where=name, remedy=remedy)

    def _require_tolerated(self) -> None:
        """Where no new pod can start, a rollback could not bring the plugin back either."""
        for name in self.nodes:
            for identity, taint in blocking_taints(NodeMarks.of(self.cluster.nodes[name]).taints.values).items():
                if not tolerates({"spec": self.desired.data}, taint):
                    cause = f"the taint {identity} would keep the new pod of DaemonSet {self.declared.key} away"
                    raise Refused(cause, where=name, remedy="Add a toleration to the DaemonSet, or remove the taint.")

    @cached_property
    def _access(self) -> dict[str, Object]:
        if self.account is None:
            return {}
        is_there = self.account in self.cluster.accounts or self.account == "default"
        objects = [] if is_there else [manifests.service_account(self.declared, self.account)]
        objects += [] if self.account in self.cluster.entitled else manifests.grant(self.declared, self.account)
        return {manifests.path_of(each): each for each in objects}

    def _grants(self) -> Iterator[Step]:
        for path, body in self._access.items():
            present = self.cluster.access.get(path, {})
            if any(present.get(key) != value for key, value in body.items() if key != "metadata"):
                yield ObjectStep("grant", title_of(body), "put it right" if present else "create it", body=body)

    def _fences(self) -> Iterator[Step]:
        """Keep every other DaemonSet of the plugin off the group's nodes."""
        for other in self._others if self.declared.present else ():
            shared = [name for name in self.nodes if self._selects_later(other.spec, name)]
            if not shared:
                continue
            if other.pool or not self.own:
                cause = f"DaemonSets {other.key} and {self.declared.key} would both run the plugin here"
                raise Refused(cause, where=shared[0], remedy="Delete one, or narrow its node selector.")
            is_vendors = other.data["metadata"]["name"] == VENDOR_DAEMONSET and self.declared.pool != DEFAULT_POOL
            yield _daemonset_step(
                other,
                f"keep it off the nodes of farfleet's pools, such as {shared[0]}",
                {FENCE: True},
                only=() if other.paused or self._runs_on_spared(other) else None,
                needs=() if is_vendors or other.record else (OptIn.TAKEOVER,),
                reason="it is not the declared one (to use it instead, name it in `daemonset` and `namespace`)",
            )

    @cached_property
    def _staying(self) -> list[str]:
        """The nodes that the DaemonSet selects now, and will."""
        return [
            name
            for name, node in self.cluster.nodes.items()
            if self.existing
            and self.existing.spec.selects(name, labels_of(node))
            and self._selects_later(self.desired, name)
        ]

    @cached_property
    def _switching(self) -> list[str]:
        return [name for name in self._staying if self._is_switch(name, self.desired)]

    @cached_property
    def _deferred(self) -> list[str]:
        """The nodes that are spared, and those that would switch mode but whose turn has not come."""
        waiting = (name for name in self._switching if name in self.group.waiting and name not in self.nodes)
        return [*waiting, *self.group.spared.intersection(self._staying)]

    @cached_property
    def _due(self) -> tuple[str, ...] | None:
        """The nodes whose pods may be replaced now; None for all."""
        if not self._deferred:
            return None
        is_last_turn = self.group.spared.issuperset(self._deferred)
        return tuple(
            name for name in self._staying if name in self.nodes or (is_last_turn and name not in self.group.spared)
        )

    def _runs_on_spared(self, daemonset: DaemonSet) -> bool:
        return any(daemonset in self.cluster.selecting(name) for name in self.group.spared & self.cluster.nodes.keys())

    def _is_switch(self, name: str, later: PodSpec | None) -> bool:
        running = self.cluster.running(name)
        return running is not None and (later is None or later.offering != running.offering)

    def _daemonset_steps(self) -> Iterator[Step]:
        if self.existing is None and self.declared.present:
            yield self._creation()
        elif self.existing and (self.declared.present or not self._keeps_mode):
            yield from self._update(self.existing)

    def _creation(self) -> Step:
        body = manifests.new_daemonset(self.declared)
        body["metadata"]["labels"] = {POOL_LABEL: self.declared.pool}
        body["metadata"]["annotations"] = RECORD.patch({"replaced": self.replaced})
        body["spec"]["template"]["spec"] = self.desired.data
        summary = f"create it in mode {self.desired.offering}"
        return ObjectStep("create_daemonset", f"DaemonSet {self.declared.key}", summary, body=body)

    def _update(self, current: DaemonSet) -> Iterator[Step]:
        changes = current.spec.differences(self.desired, {**current.replaced, **self.wanted})
        only = self._due
        switching = [name for name in self._switching if only is None or name in only]
        if changes or switching or self._is_unfinished(only) or self.replaced.keys() != current.replaced.keys():
            summary = f"change {', '.join(changes)}" if changes else "finish its rollout"
            yield _daemonset_step(current, summary, changes, replaced=self.replaced, only=only)
        for name in switching:
            if self.cluster.plugin_pod(name) or self.cluster.mlu_pods(name):
                summary = f"switch the plugin to {self.desired.offering}"
                yield NodeStep("switch_mode", f"Node {name}", summary, node=name, **self._disruption(name))

    def _is_unfinished(self, only: tuple[str, ...] | None) -> bool:
        """Whether an earlier run began an update that has not been seen to work on these nodes, or on all."""
        if only is not None and self.daemonset.paused:
            return not all(map(self._is_up, only))
        return bool(self.daemonset.journal)

    def _is_up(self, name: str) -> bool:
        pod = self.cluster.plugin_pod(name)
        return pod is not None and is_ready(pod)

    def _node_steps(self) -> Iterator[NodeStep]:
        candidates = {each.key: each.spec for each in self._others}
        if self.declared.present:
            candidates = {self.declared.key: self.desired}
        elif self.existing:
            candidates[self.declared.key] = self.desired
        for name, wanted in self.wanted_labels.items():
            node = self.cluster.nodes[name]
            present = GroupLabels.of(node)
            key = next((key for key, spec in candidates.items() if self._selects_later(spec, name)), None)
            was = [each.key for each in self.cluster.selecting(name)]
            is_moving = was != ([key] if key else []) or present.pool != wanted.pool
            if GroupLabels.before_move(node) or (is_moving and (self.declared.present or present != wanted)):
                yield self._move(name, key, candidates[key] if key else None)
            elif present != wanted:
                summary = f"set label mlu={wanted.sharing}" if wanted.sharing else "remove label mlu"
                yield NodeStep("label", f"Node {name}", summary, node=name, labels=wanted)

    def _move(self, name: str, key: str | None, later: PodSpec | None) -> NodeStep:
        summary = f"run DaemonSet {key} on it, in mode {later.offering}" if later else "stop the plugin on it"
        fields = self._disruption(name) if self._is_switch(name, later) else {"disruption": Disruption.SERVICE_RESTART}
        return NodeStep("move_node", f"Node {name}", summary, node=name, labels=self.wanted_labels[name], **fields)

    def _disruption(self, name: str) -> Mapping[str, Any]:
        """Return the fields of a step that switches a node's mode: its disruption, and the opt-in that it needs."""
        pods = [f"pod {pod_name(pod)}" for pod in self.cluster.mlu_pods(name)]
        if len(pods) > NAMED_PODS:
            pods[NAMED_PODS:] = [f"{len(pods) - NAMED_PODS} more"]
        fields: dict[str, Any] = {"disruption": Disruption.INSTANCE_LOSS}
        if pods and self.policy.drain_follows and OptIn.DRAIN in self.policy.allow and name in self.nodes:
            return fields | {"needs": (OptIn.DRAIN,), "occupants": tuple(pods)}
        reason = (
            f"its MLUs are held by {', '.join(pods)}, and would be handed out again "
            "(site.yml evicts them first, given `farfleet_scheduler` and the opt-in drain)"
        )
        return fields | ({"needs": (OptIn.RESTART,), "reason": reason} if pods else {})

    @cached_property
    def _later_pools(self) -> set[str | None]:
        present = {name: GroupLabels.of(node) for name, node in self.cluster.nodes.items()}
        return {labels.pool for labels in (present | self.wanted_labels).values()}

    @cached_property
    def _emptied(self) -> list[DaemonSet]:
        """farfleet's own DaemonSets that lose their last node."""
        nodes = [self.cluster.nodes[name] for name in self.nodes]
        left = {each.pool for node in nodes for each in (GroupLabels.of(node), GroupLabels.before_move(node)) if each}
        unused = (each for each in self.cluster.daemonsets.values() if each.pool and each.pool not in self._later_pools)
        return [each for each in unused if (not self.declared.present if each is self.existing else each.pool in left)]

    @cached_property
    def _resumed(self) -> list[DaemonSet]:
        return [each for each in self._others if each not in self._emptied and self._can_resume(each)]

    def _can_resume(self, other: DaemonSet) -> bool:
        """Whether it was paused only for nodes that now leave it."""
        pods = {
            name: pod for name, pods in self.cluster.pods.items() for pod in pods if daemon_set_of(pod) == other.key
        }
        behind = {name for name, pod in pods.items() if PodSpec(pod["spec"]).offering != other.spec.offering}
        leaving = {name for name in self.nodes if name in pods and not self._selects_later(other.spec, name)}
        return other.paused and bool(leaving) and behind <= leaving and not self._runs_on_spared(other)

    def _deletions(self) -> Iterator[Step]:
        for each in self._emptied:
            title = f"DaemonSet {each.key}"
            yield ObjectStep("delete_daemonset", title, "delete it, as it has no nodes", body=each.data, remove=True)

    def _unfencing(self) -> Iterator[Step]:
        """Lift the fences once farfleet has no group left, and resume the DaemonSets that need no longer wait."""
        daemonsets = self.cluster.daemonsets.values()
        kept = [each for each in daemonsets if each.pool and each not in self._emptied]
        has_groups = kept or (self.own and self.declared.present) or any(self._later_pools)
        for each in daemonsets:
            is_declared = each is self.existing
            if each.spec.get(FENCE) and not (each.pool or has_groups or (is_declared and self._deferred)):
                stays_paused = each.paused and not is_declared and each not in self._resumed
                only = () if stays_paused or self._runs_on_spared(each) else None
                yield _daemonset_step(each, "let it select farfleet's nodes again", {FENCE: False}, only=only)
            elif each in self._resumed:
                yield _daemonset_step(each, "finish its rollout", {})

    def _revocations(self) -> Iterator[Step]:
        unused = [*self._emptied, *(each for each in self._resumed if each.spec.mode not in releases.API_MODES)]
        obsolete = [body for each in unused for body in self.cluster.access_of(each.key).values()]
        is_as_declared = self.declared.present or self.existing is None or not self._keeps_mode
        if is_as_declared and not self._deferred and self.existing not in self._emptied:
            granted = self.cluster.access_of(self.declared.key)
            obsolete += [body for path, body in granted.items() if path not in self._access]
        for body in obsolete:
            yield ObjectStep("revoke", title_of(body), "delete it", body=body, remove=True)


def _daemonset_step(daemonset: DaemonSet, summary: str, changes: Settings, **more: Any) -> DaemonSetStep:
    title, disruption = f"DaemonSet {daemonset.key}", Disruption.SERVICE_RESTART
    return DaemonSetStep("roll_out", title, summary, disruption, key=daemonset.key, changes=changes, **more)


def title_of(thing: Object) -> str:
    return f"{thing['kind']} {thing['metadata']['name']}"
