"""Checks partitions against the kubelet's CPU manager, and works out the settings that fit. It only reads."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FarfleetError, InvalidInput, Refused
from ...core.host import Host
from ...hardware.cpu import cpulist
from ...hardware.cpu.cpulist import Cpus, render
from ...hardware.cpu.partitions import Partition, withheld
from ...hardware.cpu.topology import Topology
from . import processes

# It exists even where --root-dir is elsewhere, because device plugins register beneath it.
KUBELET_DIR = "/var/lib/kubelet"
FLAG_FILES = (f"{KUBELET_DIR}/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet")
STRICT = "strict-cpu-reservation"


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
    config_path: str
    checkpoint: Checkpoint | None
    checkpoint_path: str
    # The reserved CPUs that the settings list or, if they give only a quantity, those that the kubelet chose.
    reserved: Cpus


def read_kubelet(host: Host, topology: Topology) -> Kubelet | None:
    if not host.path(KUBELET_DIR).is_dir():
        return None
    running = processes.command_line(host, "kubelet")
    flags = " ".join(running) or " ".join(_uncommented(host.read(path)) for path in FLAG_FILES)
    config_path = _flag(flags, "config") or f"{KUBELET_DIR}/config.yaml"
    checkpoint_path = f"{_flag(flags, 'root-dir') or KUBELET_DIR}/cpu_manager_state"
    config, checkpoint = host.read(config_path), _read_checkpoint(host, checkpoint_path)
    unpooled: Cpus = frozenset()
    if checkpoint and checkpoint.policy == "static":
        unpooled = topology.online - checkpoint.shared_pool - checkpoint.assigned
    if config is None and not running and not _flag(flags, "cpu-manager-policy"):
        if checkpoint is None:
            return None
        # k3s and its like embed the kubelet, so only the checkpoint shows its settings.
        settings = CpuManagerSettings(checkpoint.policy, unpooled, bool(unpooled))
        return Kubelet(settings, "the kubelet's configuration", checkpoint, checkpoint_path, unpooled)
    folder = _flag(flags, "config-dir")
    drop_ins = sorted(path.name for path in host.path(folder).glob("*.conf")) if folder else []
    text = "\n".join(map(_uncommented, [config, *(host.read(f"{folder}/{name}") for name in drop_ins)]))
    strict = _last(rf"{STRICT}=(\w+)", flags) or _key(text, STRICT)
    settings = CpuManagerSettings(
        policy=_flag(flags, "cpu-manager-policy") or _key(text, "cpuManagerPolicy") or "none",
        reserved=cpulist.parse(_flag(flags, "reserved-cpus") or _key(text, "reservedSystemCPUs"), config_path),
        strict=strict.lower() in ("true", "t", "1"),
    )
    return Kubelet(settings, config_path, checkpoint, checkpoint_path, settings.reserved or unpooled)


def advise(kubelet: Kubelet, partitions: Sequence[Partition], topology: Topology) -> dict[str, Any]:
    """Return the conflicts, the settings that match the partitions, and the safe order for getting there."""
    taken = cpulist.union(partition.cpus for partition in partitions)
    collisions = list(_collisions(kubelet, partitions))
    stale = _why_stale(kubelet.checkpoint, kubelet.settings, topology)
    wanted = _matching(kubelet.settings, partitions, topology) if collisions else kubelet.settings
    settings: dict[str, Any] = {"cpuManagerPolicy": wanted.policy}
    if wanted.reserved:
        settings["reservedSystemCPUs"] = render(wanted.reserved)
    if wanted.strict:
        settings["cpuManagerPolicyOptions"] = {STRICT: "true"}
    order = [
        "drain the node",
        "stop the kubelet",
        *([f"move {kubelet.checkpoint_path} aside"] if _why_stale(kubelet.checkpoint, wanted, topology) else []),
        *([f"put the settings in {kubelet.config_path}, and drop flags that override them"] if collisions else []),
        "start the kubelet and wait until the node is Ready",
        "converge the partitions",
        "uncordon the node",
    ]
    conflicts = [f"the kubelet cannot start, because {kubelet.checkpoint_path} {stale}"] if stale else []
    conflicts += collisions
    for_daemons = wanted.reserved - taken
    return {
        "conflicts": conflicts,
        "settings": settings,
        "order": order if conflicts else [],
        "system_slice": {"AllowedCPUs": render(for_daemons)} if for_daemons else {},
        "shared_pods_use_reserved_cpus": not (wanted.policy == "static" and wanted.strict),
    }


def require_no_conflict(advice: dict[str, Any]) -> None:
    if advice["conflicts"]:
        error = Refused(
            "; ".join(advice["conflicts"]),
            where="kubelet",
            remedy=f"farfleet does not edit the kubelet. It needs {json.dumps(advice['settings'])}."
            f" In this order: {'; '.join(advice['order'])}. Nothing was changed.",
        )
        error.details["kubelet"] = advice
        raise error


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


def _matching(present: CpuManagerSettings, partitions: Sequence[Partition], topology: Topology) -> CpuManagerSettings:
    taken = cpulist.union(partition.cpus for partition in partitions)
    spare = [core.cpus - taken for core in topology.cores if core.cpus - taken]
    reserved = taken | (present.reserved & topology.online - taken or cpulist.union(spare[:1]))
    if reserved >= topology.online:
        raise InvalidInput(
            "with the CPUs that the kubelet reserves for the system, they leave pods no CPU",
            where="partitions",
            remedy="Make one smaller.",
        )
    return CpuManagerSettings("static", reserved, present.strict or bool(withheld(partitions)))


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


def _key(config: str, name: str) -> str:
    """Return a scalar from YAML or JSON. Nodes have no YAML parser, and each of these keys has one meaning."""
    return _last(rf"""\b{name}["']?\s*:[ \t]*("[^"]*"|'[^']*'|[\w-]+(?:, ?[0-9][0-9-]*)*)""", config).strip("\"'")


def _flag(flags: str, name: str) -> str:
    return _last(rf"""--{name}[= ]["']?([^\s"']+)""", flags)


def _last(pattern: str, text: str) -> str:
    found: list[str] = re.findall(pattern, text)
    return found[-1] if found else ""


def _uncommented(text: str | None) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text or "")
