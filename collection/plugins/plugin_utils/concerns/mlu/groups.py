"""Which of an inventory's hosts share a DaemonSet, and what each pool has to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.core.outcome import Preview
from ....module_utils.core.steps import Policy
from ...kubernetes.client import Cluster
from .options import DEFAULT_POOL, VENDOR_DAEMONSET, Declaration
from .planning import NodeStep, Target
from .plugin import Plugin
from .render import Rendering

# The same for every host of a pool.
POOL_KEYS = (
    *("pool", "mode", "plugin_version", "memory_unit_mib", "virtualization_num", "mlulink_policy"),
    *("device_type", "image"),
)


@dataclass(frozen=True)
class PluginHost:
    """One host's declaration. `options` fit the schema, with `nodes` and the cluster filled in."""

    host: str
    options: Mapping[str, Any]
    # Whether its pool is named after its mode, for want of a declared one.
    pooled_by_mode: bool = False

    @cached_property
    def declared(self) -> Declaration:
        return Declaration.parse(self.options)

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.options.get("kubeconfig"), self.options.get("context"))

    @property
    def site(self) -> str | Cluster:
        return self.options.get("render_to") or self.cluster

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.options.get("nodes", ()))


def assign(members: Iterable[PluginHost]) -> dict[str, PluginHost]:
    """Where the hosts that name no pool differ in mode, make each mode a pool."""
    members = list(members)
    unpooled = [
        member
        for member in members
        if (declared := member.declared).present
        and (declared.pool, declared.daemonset) == (DEFAULT_POOL, VENDOR_DAEMONSET)
    ]
    modes = defaultdict(set)
    for member in unpooled:
        modes[member.site].add(member.options["mode"])
    return {member.host: member for member in members} | {
        member.host: replace(member, options={**member.options, "pool": member.options["mode"]}, pooled_by_mode=True)
        for member in unpooled
        if len(modes[member.site]) > 1
    }


def disagreement(member: PluginHost, other: PluginHost) -> FarfleetError | None:
    ours, theirs = member.declared, other.declared
    if member.site != other.site or not (ours.present and theirs.present):
        return None
    if ours.key != theirs.key:
        both = sorted({*member.nodes} & {*other.nodes})
        cause = f"{other.host} puts the node {both[0]} in another pool" if both else ""
        return InvalidInput(cause, where=member.host, remedy="Correct `nodes` or `node_name`.") if both else None
    for key in POOL_KEYS:
        if getattr(ours, key) != getattr(theirs, key):
            return InvalidInput(
                f"it shares DaemonSet {ours.key} with {other.host}, "
                f"whose {key} is {getattr(theirs, key)} and not {getattr(ours, key)}",
                where=member.host,
                remedy="Make them the same, or give one of them a `pool`.",
            )
    return None


def conflicts(members: Mapping[str, PluginHost]) -> dict[str, FarfleetError]:
    """Return, by host, its disagreement with the first host of its pool or of its node."""
    found = {}
    firsts: dict[object, PluginHost] = {}
    for member in members.values():
        declared = member.declared
        for name in (declared.key, *member.nodes) if declared.present else ():
            if fault := disagreement(member, firsts.setdefault((member.site, name), member)):
                found[member.host] = fault
    return found


def target_of(own: Collection[PluginHost], members: Mapping[str, PluginHost], batch: Collection[str]) -> Target:
    """`own` are hosts of one pool. The pool's hosts in `batch` change together, and all others wait."""
    first = next(iter(own))
    declared = first.declared
    peers = [member for member in members.values() if member.site == first.site]
    pool = [peer for peer in peers if (peer.declared.key, peer.declared.state) == (declared.key, declared.state)]
    together = {peer.host for peer in pool} & set(batch)
    return Target(
        declared,
        nodes=tuple(dict.fromkeys(node for member in own for node in member.nodes)) or None,
        waiting=frozenset(node for peer in peers if peer.host not in together for node in peer.nodes),
        in_use=frozenset(peer.declared.key for peer in peers if peer.declared.present) if members else None,
        takes_unpooled=declared.pool == DEFAULT_POOL or any(peer.pooled_by_mode for peer in pool),
    )


def resource_for(member: PluginHost, target: Target, policy: Policy) -> Plugin | Rendering:
    if isinstance(member.site, str):
        return Rendering(member.site, target)
    return Plugin(member.cluster.connect(), target, policy)


def preview(members: Mapping[str, PluginHost], policies: Mapping[str, Policy]) -> dict[str, Preview]:
    """Preview the plugin for each host in `policies`, reading each DaemonSet once."""
    faults = conflicts(members)
    groups = defaultdict(list)
    for host in policies:
        member = members[host]
        groups[member.site, member.declared.key, member.declared.state, policies[host]].append(member)
    previews: dict[str, Preview] = {}
    for (*_, policy), group in groups.items():
        hosts = [member.host for member in group]
        if any(host in faults for host in hosts):
            previews |= {host: Preview(failure=faults[host].failure if host in faults else None) for host in hosts}
            continue
        try:
            previews |= _preview_group(group, target_of(group, members, hosts), policy)
        except FarfleetError as error:
            previews |= dict.fromkeys(hosts, Preview(failure=error.failure))
    return previews


def _preview_group(group: list[PluginHost], target: Target, policy: Policy) -> dict[str, Preview]:
    resource: Any = resource_for(group[0], target, policy)
    observed = resource.observe()
    steps = resource.plan(observed, ())
    warnings = tuple(resource.warnings(observed))
    declared_nodes = set(target.nodes or ())
    by_node = defaultdict(list)
    for step in steps:
        by_node[step.node if isinstance(step, NodeStep) and step.node in declared_nodes else None].append(step)
    # Steps for the whole group fall to the hosts that have steps of their own or, if none has, to the first.
    takers = [member for member in group if any(node in by_node for node in member.nodes)] or group[:1]
    previews = {}
    for member in group:
        own = (
            *(by_node[None] if member in takers else ()),
            *(step for node in member.nodes for step in by_node.get(node, ())),
        )
        previews[member.host] = Preview(
            own, warnings=warnings if member is group[0] else (), refusal=policy.refusal(own)
        )
    return previews
