"""Checks partitions against the kubelet's CPU manager, and works out the settings that fit. It only reads."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FarfleetError, InvalidInput, Refused
from ...core.host import Host
from ...hardware.cpu import cpulist
from ...hardware.cpu.cpulist import Cpus, render
from ...hardware.cpu.partitions import Partition, withheld
from ...hardware.cpu.topology import Topology
from ...system.kubelet_setup import (
    KUBEADM_CONFIG,
    KUBEADM_FLAGS,
    KUBELET_DIR,
    KubeletSetup,
    find_setup,
    is_true,
    read_version,
)

STRICT = "strict-cpu-reservation"
# The option came as alpha, behind a feature gate, and is behind the beta one until it is stable.
STRICT_IS_ALPHA, STRICT_IS_STABLE = (1, 32), (1, 35)
ALPHA_GATE, BETA_GATE = "CPUManagerPolicyAlphaOptions", "CPUManagerPolicyBetaOptions"
FLAGS = {
    "cpuManagerPolicy": "cpu-manager-policy",
    "reservedSystemCPUs": "reserved-cpus",
    "cpuManagerPolicyOptions": "cpu-manager-policy-options",
}
# The kubelet does not start with one of these beside reservedSystemCPUs.
RESERVED_CGROUPS = {"kubeReservedCgroup": "kube-reserved-cgroup", "systemReservedCgroup": "system-reserved-cgroup"}


@dataclass(frozen=True)
class CpuManagerSettings:
    policy: str
    reserved: Cpus
    strict: bool


@dataclass(frozen=True)
class Checkpoint:
    policy: str
    shared_pool: Cpus
    assigned: Cpus


@dataclass(frozen=True)
class Kubelet:
    settings: CpuManagerSettings
    setup: KubeletSetup
    checkpoint: Checkpoint | None
    checkpoint_path: str
    # The reserved CPUs that the settings list or, if they give only a quantity, those that the kubelet chose.
    reserved: Cpus


def read_kubelet(host: Host, topology: Topology) -> Kubelet | None:
    setup = find_setup(host)
    if setup is None:
        return None
    checkpoint_path = f"{setup.flag('root-dir') or KUBELET_DIR}/cpu_manager_state"
    checkpoint = _read_checkpoint(host, checkpoint_path)
    unpooled: Cpus = frozenset()
    if checkpoint and checkpoint.policy == "static":
        unpooled = topology.online - checkpoint.shared_pool - checkpoint.assigned
    policy, reserved = (setup.value(key, FLAGS[key]) for key in ("cpuManagerPolicy", "reservedSystemCPUs"))
    if checkpoint and not policy and (setup.program == "k3s" or not setup.is_configured):
        # An embedded kubelet may have its settings where they cannot be read, and then only the checkpoint shows them.
        settings = CpuManagerSettings(checkpoint.policy, unpooled, bool(unpooled))
    elif not setup.is_configured:
        return None
    else:
        listed = cpulist.parse(reserved, setup.file_to_edit(list(FLAGS)) or setup.flags_place)
        settings = CpuManagerSettings(policy or "none", listed, is_true(_options(setup).get(STRICT, "")))
    return Kubelet(settings, setup, checkpoint, checkpoint_path, settings.reserved or unpooled)


def advise(host: Host, kubelet: Kubelet, partitions: Sequence[Partition], topology: Topology) -> dict[str, Any]:
    """Return the conflicts, the settings that match the partitions, and the safe order for getting there."""
    setup, taken = kubelet.setup, cpulist.union(partition.cpus for partition in partitions)
    collisions = list(_collisions(kubelet, partitions))
    stale = _why_stale(kubelet.checkpoint, kubelet.settings, topology)
    wanted = _matching(kubelet, partitions, topology) if collisions else kubelet.settings
    turns_strict = wanted.strict and not kubelet.settings.strict
    version = read_version(host, setup) if turns_strict else None
    conflicts = [f"the kubelet cannot start, because {kubelet.checkpoint_path} {stale}"] if stale else []
    conflicts += collisions
    if version and version < STRICT_IS_ALPHA:
        wanted = kubelet.settings
        conflicts.append(f"Kubernetes 1.{version[1]} has no {STRICT}, so no setting keeps pods out of a partition")
        order = ["upgrade to Kubernetes 1.32 or later, or give each partition `isolation: shared`", "run again"]
    else:
        order = _order(host, kubelet, wanted, topology, edits=bool(collisions), may_be_old=turns_strict and not version)
    settings = _as_configuration(setup, wanted, version)
    for_daemons = wanted.reserved - taken
    return {
        "conflicts": conflicts,
        "settings": settings,
        "flags": _as_flags(settings),
        "file": setup.file_to_edit(list(FLAGS)) or None,
        "order": order if conflicts else [],
        "system_slice": {"AllowedCPUs": render(for_daemons)} if for_daemons else {},
        "shared_pods_use_reserved_cpus": not (wanted.policy == "static" and wanted.strict),
    }


def require_no_conflict(advice: dict[str, Any]) -> None:
    if advice["conflicts"]:
        needed = json.dumps(advice["settings"]) if advice["file"] else f"the flags {' '.join(advice['flags'])}"
        needs = "" if advice["order"][0].startswith("upgrade") else f" It needs {needed}."
        error = Refused(
            "; ".join(advice["conflicts"]),
            where="kubelet",
            remedy=f"farfleet does not edit the kubelet.{needs}"
            f" In this order: {'; '.join(advice['order'])}. Nothing was changed.",
        )
        error.details["kubelet"] = advice
        raise error


def _options(setup: KubeletSetup) -> dict[str, str]:
    return setup.mapping("cpuManagerPolicyOptions", FLAGS["cpuManagerPolicyOptions"])


def _as_configuration(
    setup: KubeletSetup, wanted: CpuManagerSettings, version: tuple[int, int] | None
) -> dict[str, Any]:
    """Each mapping is whole, with the site's own entries, so that it can replace the one that is there."""
    settings: dict[str, Any] = {"cpuManagerPolicy": wanted.policy}
    if wanted.reserved:
        settings["reservedSystemCPUs"] = render(wanted.reserved)
    if options := {**_options(setup), **({STRICT: "true"} if wanted.strict else {})}:
        settings["cpuManagerPolicyOptions"] = options
    if wanted.strict and version and version < STRICT_IS_STABLE:
        gates, gate = setup.feature_gates(), ALPHA_GATE if version == STRICT_IS_ALPHA else BETA_GATE
        if not gates.get(gate, gate == BETA_GATE):
            settings["featureGates"] = {**gates, gate: True}
    return settings


def _as_flags(settings: Mapping[str, Any]) -> list[str]:
    flags = [f"--{FLAGS[key]}={settings[key]}" for key in ("cpuManagerPolicy", "reservedSystemCPUs") if key in settings]
    # The kubelet does not split this flag's value at commas.
    options = settings.get("cpuManagerPolicyOptions", {})
    flags += [f"--cpu-manager-policy-options={name}={value}" for name, value in options.items()]
    gates = ",".join(f"{name}={json.dumps(value)}" for name, value in settings.get("featureGates", {}).items())
    return [*flags, f"--feature-gates={gates}"] if gates else flags


def _order(
    host: Host, kubelet: Kubelet, wanted: CpuManagerSettings, topology: Topology, *, edits: bool, may_be_old: bool
) -> list[str]:
    setup = kubelet.setup
    caveat = f" ({STRICT} needs Kubernetes 1.33, or 1.32 with the feature gate {ALPHA_GATE})" if may_be_old else ""
    return [
        "drain the node",
        f"stop {setup.service}",
        *([f"move {kubelet.checkpoint_path} aside"] if _why_stale(kubelet.checkpoint, wanted, topology) else []),
        *([_edit(host, setup) + caveat, *_removals(setup)] if edits else []),
        f"start {setup.service} and wait until the node is Ready",
        "converge the partitions",
        "uncordon the node",
    ]


def _edit(host: Host, setup: KubeletSetup) -> str:
    path = setup.file_to_edit(list(FLAGS))
    if not path:
        return f"put the flags in {setup.flags_place}, in place of those with the same names"
    if path not in dict(setup.files):
        return f"put the settings in a new file {path}, as a KubeletConfiguration of kubelet.config.k8s.io/v1beta1"
    if path == KUBEADM_CONFIG and host.exists(KUBEADM_FLAGS):
        return f"put the settings in {path}, and in a kubeadm patch, since `kubeadm upgrade` writes that file anew"
    return f"put the settings in {path}"


def _removals(setup: KubeletSetup) -> Iterator[str]:
    overriding = [f"--{flag}" for flag in FLAGS.values() if setup.flag(flag) and setup.file_to_edit(list(FLAGS))]
    overriding += [f"{gate}=false" for gate in (ALPHA_GATE, BETA_GATE) if f"{gate}=false" in setup.flags]
    if overriding:
        yield f"remove {' and '.join(overriding)} from {setup.flags_place}, since flags override files"
    if cgroups := [key for key, flag in RESERVED_CGROUPS.items() if setup.value(key, flag)]:
        yield (
            f"remove {' and '.join(cgroups)}, and their entries in enforceNodeAllocatable,"
            " since the kubelet does not start with them beside reservedSystemCPUs"
        )


def _collisions(kubelet: Kubelet, partitions: Sequence[Partition]) -> Iterator[str]:
    settings, reserved = kubelet.settings, kubelet.reserved
    for partition in partitions:
        label = f"partition {partition.name}"
        if settings.policy != "static":
            # Recent kubelets then claim every CPU for kubepods.slice, which invalidates a partition beside it.
            if partition.keeps_others_out:
                yield f"its CPU manager policy is {settings.policy}, which gives pods the CPUs of {label} too"
        elif partition.cpus - reserved:
            yield f"its CPU manager may pin pods to CPUs {render(partition.cpus - reserved)} of {label}"
        elif partition.keeps_others_out and not settings.strict:
            yield f"without {STRICT}, its pool for shared pods includes the CPUs of {label}"


def _matching(kubelet: Kubelet, partitions: Sequence[Partition], topology: Topology) -> CpuManagerSettings:
    present, taken = kubelet.settings, cpulist.union(partition.cpus for partition in partitions)
    for_system = present.reserved & topology.online - taken
    # A list of CPUs overrides the site's quantities, so it has to be as large.
    needed = max(1, 0 if present.reserved else _reserved_quantity(kubelet.setup))
    for core in topology.cores:
        if len(for_system) < needed:
            for_system |= core.cpus - taken
    reserved = taken | for_system
    if reserved >= topology.online:
        raise InvalidInput(
            "the partitions and the CPUs that the kubelet reserves for the system leave pods no CPU",
            where="partitions",
            remedy="Make a partition smaller.",
        )
    return CpuManagerSettings("static", reserved, present.strict or bool(withheld(partitions)))


def _reserved_quantity(setup: KubeletSetup) -> int:
    mappings = setup.mapping("kubeReserved", "kube-reserved"), setup.mapping("systemReserved", "system-reserved")
    amounts = (re.fullmatch(r"([0-9]*\.?[0-9]+)(m?)", each.get("cpu", "")) for each in mappings)
    return math.ceil(sum(float(amount[1]) * (1 if amount[2] else 1000) for amount in amounts if amount) / 1000)


def _why_stale(checkpoint: Checkpoint | None, settings: CpuManagerSettings, topology: Topology) -> str:
    """Return why the kubelet would reject its checkpoint at start, or an empty text."""
    if checkpoint is None:
        return ""
    if checkpoint.policy != settings.policy:
        return f"records the policy {checkpoint.policy} and its configuration says {settings.policy}"
    if settings.policy != "static" or (settings.strict and not settings.reserved):
        return ""
    recorded = checkpoint.shared_pool | checkpoint.assigned
    expected = topology.online - settings.reserved if settings.strict else topology.online
    if recorded != expected:
        return f"records CPUs {render(recorded)} for pods and its configuration gives them {render(expected)}"
    if settings.reserved & checkpoint.assigned:
        return f"pins pods to CPUs {render(settings.reserved & checkpoint.assigned)}, which are now reserved"
    return ""


def _read_checkpoint(host: Host, path: str) -> Checkpoint | None:
    text = host.read(path)
    if text is None:
        return None
    try:
        state = json.loads(text)
        assigned = (cpus for pod in (state.get("entries") or {}).values() for cpus in pod.values())
        shared_pool = cpulist.parse(state["defaultCpuSet"], path)
        return Checkpoint(state["policyName"], shared_pool, cpulist.union(map(cpulist.parse, assigned)))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FarfleetError(
            f"this is not a CPU manager checkpoint ({error!r})",
            where=path,
            remedy="Drain the node, stop the kubelet, move the file aside and start the kubelet.",
        ) from error
