"""Decides, from a snapshot, how a pool's DaemonSet, access and nodes get to their declared state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ....module_utils.core.errors import InvalidInput, Refused, Unsupported
from ....module_utils.core.steps import Disruption, OptIn, Policy, Step
from ...kubernetes.client import Object, is_ready, labels_of
from ...kubernetes.labels import NodeMarks, barring, tolerates
from ...kubernetes.nodes import daemon_set_of, is_static, pod_name
from . import compatibility, manifests, releases
from .options import DEFAULT_POOL, VENDOR_DAEMONSET, Declaration
from .podspec import FENCE, PLUGIN_NAME, POOL_LABEL, PROGRAM, PodSpec, Settings
from .snapshot import RECORD, SHARING_LABEL, DaemonSet, Membership, Snapshot, offered

NAMED_PODS = 5
SWITCHES = ("create_daemonset", "roll_out", "move_node")


@dataclass(frozen=True)
class Target:
    declared: Declaration
    # None leaves it to the cluster's labels to say which.
    nodes: tuple[str, ...] | None = None
    # Other hosts' nodes, which keep the mode they have until their own turn.
    waiting: frozenset[str] = frozenset()
    # The DaemonSets that the inventory declares present, by namespace/name; None if it was not consulted.
    in_use: frozenset[str] | None = None
    # Whether the pool has hosts that name no pool.
    takes_unpooled: bool = True

    @property
    def shared(self) -> bool:
        return self.declared.key in (self.in_use or ())


@dataclass(frozen=True)
class Put(Step):
    """Makes an object, or removes it."""

    body: Object = field(default_factory=dict)
    remove: bool = False


@dataclass(frozen=True)
class Roll(Step):
    key: str = ""
    changes: Settings = field(default_factory=dict)
    # None for a change that leaves the mode, and so the record, as it is.
    replaced: Settings | None = None
    # The only nodes whose pods are replaced, the DaemonSet staying paused for the rest; None for all.
    only: tuple[str, ...] | None = None


@dataclass(frozen=True)
class NodeStep(Step):
    """Without a membership, it only declares what a Roll does to this node."""

    node: str = ""
    membership: Membership | None = None
    moves: bool = False


@dataclass(frozen=True)
class Planner:
    snapshot: Snapshot
    target: Target
    policy: Policy

    def steps(self) -> list[Step]:
        self._require_fit()
        steps = [*self._grants(), *self._fences(), *self._daemonset_steps(), *self._node_steps(), *self._tidying()]
        if self.declared.present and any(step.action in SWITCHES for step in steps):
            self._require_tolerated()
        return steps

    @property
    def declared(self) -> Declaration:
        return self.target.declared

    @cached_property
    def existing(self) -> DaemonSet | None:
        return self.snapshot.daemonsets.get(self.declared.key)

    @cached_property
    def daemonset(self) -> DaemonSet:
        return self.existing or DaemonSet(manifests.new_daemonset(self.declared))

    @property
    def own(self) -> bool:
        return self.existing is None or self.existing.pool is not None

    @cached_property
    def original(self) -> PodSpec:
        """The spec without farfleet's changes, and with all that others have made since."""
        return self.daemonset.spec.changed(self.daemonset.replaced)

    @cached_property
    def account(self) -> str | None:
        """The service account that the mode uses, if it uses any."""
        if not self.declared.present or self.declared.mode not in releases.API_MODES:
            return None
        name: str = self.original.get("serviceAccountName") or "default"
        # Every pod in the namespace may run as `default`, so it is given no rights.
        return self.declared.daemonset if name == "default" and name not in self.snapshot.entitled else name

    @cached_property
    def wanted(self) -> Settings:
        if not self.declared.present:
            kept = self.daemonset.replaced if self.own or self.target.shared else {}
            return {key: self.daemonset.spec.get(key) for key in kept}
        switched = self.account if self.account != (self.original.get("serviceAccountName") or "default") else None
        settings = manifests.needs(self.declared, self.original, own=self.own, account=switched)
        return settings | ({"pool": self.declared.pool} if self.own else {})

    @cached_property
    def desired(self) -> PodSpec:
        return self.original.changed(self.wanted)

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        if self.target.nodes is not None:
            return self.target.nodes
        return tuple(name for name, node in self.snapshot.nodes.items() if self._belongs(name, node))

    @cached_property
    def memberships(self) -> dict[str, Membership]:
        pool = self.declared.pool if self.own and self.declared.present else None
        is_selected_by_it = self.desired.data.get("nodeSelector", {}).get(SHARING_LABEL) == "on"
        sharing = self.declared.shares_dynamically or (self.declared.present and is_selected_by_it)
        return {name: Membership.of(self.snapshot.nodes[name]).joined(pool, sharing=sharing) for name in self.nodes}

    def _belongs(self, name: str, node: Object) -> bool:
        member = Membership.of(node)
        if member.pool:
            return self.own and member.pool == self.declared.pool
        if not self.declared.present:
            return RECORD.load(node) is not None and (not self.own or self.declared.pool == DEFAULT_POOL)
        if member.pool is None and member.sharing != "on" and not offered(node):
            return False
        if self.own:
            return self.declared.pool == DEFAULT_POOL
        return self.desired.selects(name, member.joined(None, sharing=True).labels_on(node))

    @cached_property
    def _others(self) -> list[DaemonSet]:
        return [each for key, each in self.snapshot.daemonsets.items() if key != self.declared.key]

    def _selects_later(self, spec: PodSpec, name: str) -> bool:
        node = self.snapshot.nodes[name]
        return spec.selects(name, self.memberships[name].labels_on(node) if name in self.nodes else labels_of(node))

    def _require_fit(self) -> None:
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
            remedy = "Declare an `image` that has the mode."
            raise Unsupported(f"its image is {image}, and {missing}", where=where, remedy=remedy)
        for name in self.nodes:
            if not self._selects_later(self.desired, name):
                remedy = "Label the node as its selector asks, or give the host a `pool`."
                raise InvalidInput(f"its node selector or affinity excludes {name}", where=where, remedy=remedy)
            for pod in self.snapshot.pods.get(name, ()):
                if is_static(pod) and PLUGIN_NAME.search(pod_name(pod)):
                    remedy = "Remove its manifest from the node; a DaemonSet then takes its place."
                    raise Unsupported(f"the plugin runs as the static pod {pod_name(pod)}", where=name, remedy=remedy)

    def _require_tolerated(self) -> None:
        """Where no new pod can start, a rollback could not bring the plugin back either."""
        for name in self.nodes:
            for identity, taint in barring(NodeMarks.of(self.snapshot.nodes[name]).taints.values).items():
                if not tolerates({"spec": self.desired.data}, taint):
                    cause = f"the taint {identity} would keep the new pod of DaemonSet {self.declared.key} away"
                    raise Refused(cause, where=name, remedy="Add a toleration to the DaemonSet, or remove the taint.")

    @cached_property
    def _access(self) -> dict[str, Object]:
        if self.account is None:
            return {}
        is_there = self.account in self.snapshot.accounts or self.account == "default"
        objects = [] if is_there else [manifests.service_account(self.declared, self.account)]
        objects += [] if self.account in self.snapshot.entitled else manifests.grant(self.declared, self.account)
        return {manifests.path_of(each): each for each in objects}

    def _grants(self) -> Iterator[Step]:
        for path, body in self._access.items():
            present = self.snapshot.access.get(path, {})
            if any(present.get(key) != value for key, value in body.items() if key != "metadata"):
                yield Put("grant", _title(body), "put it right" if present else "create it", body=body)

    def _fences(self) -> Iterator[Step]:
        """Keep every other DaemonSet of the plugin off the pool's nodes."""
        for other in self._others if self.declared.present else ():
            shared = [name for name in self.nodes if self._selects_later(other.spec, name)]
            if not shared:
                continue
            if other.pool or not self.own:
                cause = f"DaemonSets {other.key} and {self.declared.key} would both run the plugin here"
                raise Refused(cause, where=shared[0], remedy="Delete one, or narrow its node selector.")
            is_vendors = other.data["metadata"]["name"] == VENDOR_DAEMONSET and self.declared.pool != DEFAULT_POOL
            yield _side_roll(
                other,
                f"keep it off the nodes of farfleet's pools, such as {shared[0]}",
                {FENCE: True},
                needs=() if is_vendors or other.record else (OptIn.TAKEOVER,),
                reason="it is not the declared one (to use it instead, name it in `daemonset` and `namespace`)",
            )

    @cached_property
    def _staying(self) -> list[str]:
        """The nodes that the DaemonSet selects now, and will."""
        return [
            name
            for name, node in self.snapshot.nodes.items()
            if self.existing
            and self.existing.spec.selects(name, labels_of(node))
            and self._selects_later(self.desired, name)
        ]

    @cached_property
    def _switching(self) -> list[str]:
        return [name for name in self._staying if self._is_switch(name, self.desired)]

    @cached_property
    def held(self) -> list[str]:
        return [name for name in self._switching if name in self.target.waiting and name not in self.nodes]

    def _is_switch(self, name: str, later: PodSpec | None) -> bool:
        running = self.snapshot.running(name)
        return running is not None and (later is None or later.offering != running.offering)

    def _daemonset_steps(self) -> Iterator[Step]:
        title, current = f"DaemonSet {self.declared.key}", self.daemonset
        replaced = self.desired.differences(self.original, self.wanted)
        if self.existing is None:
            if self.declared.present:
                marks = {
                    "labels": {POOL_LABEL: self.declared.pool},
                    "annotations": RECORD.patch({"replaced": replaced}),
                }
                template = current.data["spec"]["template"] | {"spec": self.desired.data}
                spec = current.data["spec"] | {"template": template}
                body = current.data | {"metadata": current.data["metadata"] | marks, "spec": spec}
                yield Put("create_daemonset", title, f"create it in mode {self.desired.offering}", body=body)
            return
        if not self.declared.present and (self.own or self.target.shared):
            return
        changes = current.spec.differences(self.desired, {**current.replaced, **self.wanted})
        only = tuple(name for name in self._staying if name in self.nodes) if self.held else None
        switching = [name for name in self._switching if only is None or name in only]
        unproven = current.journal and (only is None or not current.paused or not all(map(self._is_up, only)))
        if changes or switching or unproven or replaced.keys() != current.replaced.keys():
            summary = f"change {', '.join(changes)}" if changes else "finish its rollout"
            disruption = Disruption.SERVICE_RESTART
            yield Roll(
                "roll_out", title, summary, disruption, key=current.key, changes=changes, replaced=replaced, only=only
            )
        for name in switching:
            if self.snapshot.plugin_pod(name) or self.snapshot.holders(name):
                summary = f"switch the plugin to {self.desired.offering}"
                yield NodeStep("switch_mode", f"Node {name}", summary, node=name, **self._harm(name))

    def _is_up(self, name: str) -> bool:
        pod = self.snapshot.plugin_pod(name)
        return pod is not None and is_ready(pod)

    def _node_steps(self) -> Iterator[NodeStep]:
        candidates = {each.key: each.spec for each in self._others}
        if self.declared.present:
            candidates = {self.declared.key: self.desired}
        elif self.existing:
            candidates[self.declared.key] = self.desired
        for name, wanted in self.memberships.items():
            node = self.snapshot.nodes[name]
            present = Membership.of(node)
            key = next((key for key, spec in candidates.items() if self._selects_later(spec, name)), None)
            was = [each.key for each in self.snapshot.selecting(name)]
            is_moving = was != ([key] if key else []) or present.pool != wanted.pool or Membership.before_move(node)
            if is_moving and (self.declared.present or present != wanted or Membership.before_move(node)):
                later = candidates[key] if key else None
                summary = f"run DaemonSet {key} on it, in mode {later.offering}" if later else "stop the plugin on it"
                harm = self._harm(name) if self._is_switch(name, later) else {"disruption": Disruption.SERVICE_RESTART}
                yield NodeStep("move_node", f"Node {name}", summary, node=name, membership=wanted, moves=True, **harm)
            elif present != wanted:
                summary = f"set label mlu={wanted.sharing}" if wanted.sharing else "remove label mlu"
                yield NodeStep("label", f"Node {name}", summary, node=name, membership=wanted)

    def _harm(self, name: str) -> Mapping[str, Any]:
        pods = [f"pod {pod_name(pod)}" for pod in self.snapshot.holders(name)]
        if len(pods) > NAMED_PODS:
            pods[NAMED_PODS:] = [f"{len(pods) - NAMED_PODS} more"]
        harm: dict[str, Any] = {"disruption": Disruption.INSTANCE_LOSS}
        if pods and self.policy.drain_follows and OptIn.DRAIN in self.policy.allow and name in self.nodes:
            return harm | {"needs": (OptIn.DRAIN,), "occupants": tuple(pods)}
        reason = (
            f"its MLUs are held by {', '.join(pods)}, and would be handed out again "
            "(site.yml evicts them first, given `farfleet_scheduler` and the opt-in drain)"
        )
        return harm | ({"needs": (OptIn.RESTART,), "reason": reason} if pods else {})

    def _tidying(self) -> Iterator[Step]:
        """Remove what the nodes have left behind."""
        pools = {name: Membership.of(node).pool for name, node in self.snapshot.nodes.items()}
        origins = (Membership.before_move(self.snapshot.nodes[name]) for name in self.nodes)
        left = {pools[name] for name in self.nodes} | {origin.pool for origin in origins if origin}
        pools |= {name: membership.pool for name, membership in self.memberships.items()}
        own = [each for each in self.snapshot.daemonsets.values() if each.pool]
        vacated = [
            each
            for each in own
            if each.pool not in pools.values()
            and (not self.declared.present if each is self.existing else each.pool in left)
        ]
        for each in vacated:
            yield Put(
                "delete_daemonset",
                f"DaemonSet {each.key}",
                "delete it, as it has no nodes",
                body=each.data,
                remove=True,
            )
        has_pools = len(own) > len(vacated) or (self.own and self.declared.present) or any(pools.values())
        obsolete = [body for each in vacated for body in self.snapshot.access_of(each.key).values()]
        for each in self.snapshot.daemonsets.values():
            is_target = each is self.existing
            resumes = not self.held if is_target else each not in vacated and self._is_left_settled(each)
            if not (each.pool or has_pools or (is_target and self.held)) and each.spec.get(FENCE):
                yield _side_roll(each, "let it select farfleet's nodes again", {FENCE: False}, resumes=resumes)
            elif resumes and not is_target:
                yield _side_roll(each, "finish its rollout", {}, resumes=True)
            if resumes and not is_target and each.spec.mode not in releases.API_MODES:
                obsolete += self.snapshot.access_of(each.key).values()
        if self.existing not in vacated and not self.held and (self.declared.present or self._is_given_up):
            obsolete += [
                body for path, body in self.snapshot.access_of(self.declared.key).items() if path not in self._access
            ]
        for body in obsolete:
            yield Put("revoke", _title(body), "delete it", body=body, remove=True)

    @property
    def _is_given_up(self) -> bool:
        return self.existing is None or not (self.own or self.target.shared)

    def _is_left_settled(self, other: DaemonSet) -> bool:
        """Whether it was paused only for nodes that now leave it."""
        pods = {
            name: pod for name, pods in self.snapshot.pods.items() for pod in pods if daemon_set_of(pod) == other.key
        }
        behind = {name for name, pod in pods.items() if PodSpec(pod["spec"]).offering != other.spec.offering}
        leaving = {name for name in self.nodes if name in pods and not self._selects_later(other.spec, name)}
        return other.paused and bool(leaving) and behind <= leaving


def _side_roll(other: DaemonSet, summary: str, changes: Settings, *, resumes: bool = False, **more: Any) -> Roll:
    """Change a DaemonSet apart from its mode. One that is paused stays so, unless it `resumes`."""
    more |= {"key": other.key, "changes": changes, "only": () if other.paused and not resumes else None}
    return Roll("roll_out", f"DaemonSet {other.key}", summary, Disruption.SERVICE_RESTART, **more)


def _title(thing: Object) -> str:
    return f"{thing['kind']} {thing['metadata']['name']}"
