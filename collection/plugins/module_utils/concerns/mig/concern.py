"""The resources behind `mig`, behind a workload's layouts, and behind the boot unit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Policy
from ...hardware.gpu import device_nodes, nvml, records
from ...hardware.gpu.model import Gpu, GpuSnapshot
from ...hardware.gpu.nvml_writer import DEFAULT_BUSY_TIMEOUT
from ...hardware.gpu.records import MIG_OWNER, StoredLayout
from ...hardware.gpu.selection import answering
from ...system.boot_unit import BootUnit
from ...system.pause import PausedServices
from ..runtime import cdi
from ..scheduler_config import concern as scheduler_config
from . import once_declared
from .entries import assign, claimed_twice, goals_for, out_of_reach, parse_entries, skipped
from .geometry import Geometry, GeometryAtBoot, GeometrySettings, Observed
from .goals import Goal
from .ownership import BootLayouts
from .undeclared import UndeclaredGpus


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    """To the module's own options, the controller adds `as_mig_parted`, `mig_strategy`, `reconcile` and `moves`."""
    options, policy = request.options, request.policy
    settings = GeometrySettings(options.get("busy_timeout", DEFAULT_BUSY_TIMEOUT), options.get("pause_services", ()))
    is_absent = options.get("state") == "absent"
    if is_absent and ("gpus" not in options or MIG_OWNER not in records.owners(host).values()):
        return release_resources(host, policy, MIG_OWNER, settings)
    snapshot = nvml.identify(host)
    entries = parse_entries(options.get("gpus", ()))
    assigned = assign(entries, snapshot, as_mig_parted=options.get("as_mig_parted", False))
    uuids = [gpu.uuid for gpu, _ in assigned if not is_absent or records.owners(host).get(gpu.uuid) == MIG_OWNER]
    lost = out_of_reach(entries, snapshot)
    if lost and not uuids:
        raise lost.as_error()
    # A card may also fail only later, when its instances are read under the lock.
    settings = replace(settings, shortfall=lambda latest: lost or out_of_reach(entries, latest))
    if is_absent:
        return release_resources(host, policy, MIG_OWNER, settings, uuids)
    goals = goals_for(assigned)
    workload = _workload_gpus(options.get("reconcile"), snapshot, goals)
    for gpu, entry in assigned:
        if gpu.uuid in workload:
            raise claimed_twice(str(gpu), entry.where, "farfleet_reconcile.devices")
    warnings = [] if goals or not entries else ["No MIG-capable GPU of this node matches the declaration."]
    settings = replace(settings, mig_strategy=options.get("mig_strategy"), unchecked_gpus=workload, warnings=warnings)
    settings = replace(settings, persist=options.get("persist", True), unverified=skipped(entries, snapshot))
    settings = replace(settings, movable=goals.keys() if "moves" in options else ())
    declared = {*goals, *_kept_by_workload(host, options, snapshot, workload)}
    undeclared = UndeclaredGpus(host, snapshot, declared, releases=options.get("undeclared") == "release")
    settings = replace(settings, let_go=tuple(undeclared.observe()) if undeclared.releases else ())
    return layout_resources(host, policy, MIG_OWNER, goals, settings, undeclared)


def layout_resources(
    host: Host, policy: Policy, owner: str, goals: Mapping[str, Goal], settings: GeometrySettings, *then: AnyResource
) -> Sequence[AnyResource]:
    """Claim GPUs, by UUID, and converge them. `then` comes after their layouts are recorded."""
    geometry = Geometry(host, policy, lambda _: goals, settings, owner=owner)
    persisted = set(_with_boot_layout(host)).difference(goals, settings.let_go).union(goals if settings.persist else ())
    return [
        geometry,
        *followers(host),
        BootLayouts(host, owner, lambda: geometry.latest, goals, released=(), persist=settings.persist),
        *then,
        PausedServices(host, settings.pause_services),
        BootUnit(host, "mig", needed=bool(persisted)),
    ]


def release_resources(
    host: Host, policy: Policy, owner: str, settings: GeometrySettings, uuids: Collection[str] | None = None
) -> Sequence[AnyResource]:
    """Put back what was found on an owner's GPUs, by default on all of them, and forget them."""
    owners = records.owners(host)
    released = {uuid for uuid in owners if owners[uuid] == owner and (uuids is None or uuid in uuids)}
    closing: list[AnyResource] = [
        PausedServices(host, settings.pause_services),
        BootUnit(host, "mig", needed=not released.issuperset(_with_boot_layout(host))),
    ]
    if not released:
        # NVML is not needed, so this also works on a node whose driver is gone.
        return closing

    def goals(observed: Observed) -> dict[str, Goal]:
        own = {uuid: record for uuid, record in observed.records.items() if uuid in released and record.owner == owner}
        return {gpu.uuid: _stored_goal(own[gpu.uuid].found, gpu) for gpu in observed.snapshot.gpus if gpu.uuid in own}

    geometry = Geometry(host, policy, goals, settings, owner=None)
    return [geometry, *followers(host), BootLayouts(host, owner, lambda: geometry.latest, {}, released), *closing]


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """One for each GPU, so that a card that fails does not hold the others back."""
    gpus = [GeometryAtBoot(host, uuid, partial(_boot_goal, uuid)) for uuid in _with_boot_layout(host)]
    return [*gpus, *device_nodes.followers(host), *cdi.watchers(host)] if gpus else []


def followers(host: Host) -> list[AnyResource]:
    """Return the resources for the files that list the node's devices."""
    return [*device_nodes.followers(host), *cdi.followers(host), *cdi.watchers(host), *scheduler_config.followers(host)]


def _with_boot_layout(host: Host) -> list[str]:
    return [uuid for uuid, record in records.load(host).items() if record.boot]


def _boot_goal(uuid: str, observed: Observed) -> dict[str, Goal]:
    record = observed.records.get(uuid)
    if record is None or record.boot is None or record.held:
        return {}
    (gpu,) = observed.snapshot.gpus
    return {uuid: _stored_goal(record.boot, gpu)}


def _stored_goal(layout: StoredLayout, gpu: Gpu) -> Goal:
    return Goal(layout.enabled, layout.shapes(gpu))


def _workload_gpus(reconcile: Mapping[str, Any] | None, snapshot: GpuSnapshot, own: Collection[str]) -> set[str]:
    """Return the UUIDs that this host's `farfleet_reconcile` takes."""
    if reconcile is None:
        return set()
    if reconcile.get("devices") is None:
        return {gpu.uuid for gpu in snapshot.gpus if gpu.mig_capable and gpu.uuid not in own}
    # A lost card of the workload's is reported by the workload's own run.
    return {gpu.uuid for gpu in answering(snapshot, reconcile["devices"], must_exist=False)}


def _kept_by_workload(
    host: Host, options: Mapping[str, Any], snapshot: GpuSnapshot, takes: Collection[str]
) -> Collection[str]:
    """Of the GPUs that the workload may take, return those that it lists or, with no `devices`, has or is moved."""
    reconcile = options.get("reconcile")
    if reconcile is None or reconcile.get("devices") is not None:
        return takes
    moved = once_declared.uuids(host, snapshot) if "moves" in options else ()
    own = records.workload_owner(reconcile.get("name", ""))
    return [
        uuid for uuid, owner in records.owners(host).items() if owner == own or (owner == MIG_OWNER and uuid in moved)
    ]
