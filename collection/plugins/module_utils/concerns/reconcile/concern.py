"""Converges a node to its share of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...core.store import STATE_DIR
from ...hardware.gpu import description, names, nvml, records
from ...hardware.gpu.model import WHOLE, Gpu, InstanceShape
from ...hardware.gpu.selection import select
from ..mig import goals
from ..mig.concern import layout_resources, release_resources
from ..mig.geometry import GeometrySettings
from . import moves, stored_shares
from .plans.plan import GpuPlan
from .stored_shares import StoredShare


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    options, policy = request.options, request.policy
    settings = GeometrySettings(pause_services=options.get("pause_services", ()))
    host = after_mig(request, host)
    if "release" in options:
        workload = options["release"]
        released = release_resources(host, policy, records.workload_owner(workload), settings)
        return [*_forgetting(host, workload), *released, StoredShare(host, workload, None)]
    share = stored_shares.in_force(host, options)
    if share is None:
        return []
    planned = {str(gpu.uuid): gpu for gpu in share.gpus}
    gpus = select(nvml.observe(host), list(planned))
    if share.figures.static:
        layouts = {gpu.uuid: planned_goal(gpu, planned[gpu.uuid]) for gpu in gpus}
        before, after = _forgetting(host, share.workload), list[AnyResource]()
    else:
        from .timed import hand_over  # The runner is loaded only on nodes that have a batch.

        layouts, after = hand_over(options, host, share, gpus)
        before = []
    previewed_gpus = [description.parse(gpu) for gpu in request.previewed("mig").get("gpus", ())]
    settings = replace(settings, mig_strategy=options.get("mig_strategy"), previewed_gpus=previewed_gpus)
    settings = replace(settings, movable=moves.movable(options, host))
    if share.figures.services and all(gpu.idle for gpu in share.gpus):
        # A node that the services do not need stays as it is, even if its device plugin cannot serve that.
        settings = replace(settings, unchecked_gpus=list(planned))
    converging = layout_resources(host, policy, records.workload_owner(share.workload), layouts, settings)
    return [*before, *converging, StoredShare(host, share.workload, share), *after]


def after_mig(request: Request, host: Host) -> Host:
    """Return the node for a preview, with each GPU that `mig` would take over or release as `mig` would leave it."""
    previewed = request.previewed("mig").get("gpus")
    if not previewed:
        return host
    snapshot, stored = nvml.observe(host), dict(records.load(host))
    gpus = {gpu.uuid: gpu for gpu in snapshot.gpus}
    for described in previewed:
        left, owner = description.parse(described), described["owner"]
        if left.uuid not in stored or stored[left.uuid].owner == owner:
            continue
        gpus[left.uuid] = replace(
            gpus[left.uuid], mig_enabled=left.mig_enabled, mig_pending=left.mig_pending, instances=left.instances
        )
        record = stored.pop(left.uuid)
        if owner:
            stored[left.uuid] = replace(record, owner=owner)
    return host.assuming({nvml.read_gpus: replace(snapshot, gpus=tuple(gpus.values())), records.read_records: stored})


def _forgetting(host: Host, workload: str) -> list[AnyResource]:
    if not host.path(f"{STATE_DIR}/batches").exists():
        return []
    from .timed import forgetting

    return forgetting(host, workload)


def planned_goal(gpu: Gpu, planned: GpuPlan) -> goals.Goal:
    layout = planned.layout
    if not layout:
        # The plan has no use for this GPU, so it stays as it is.
        return goals.Goal(enabled=gpu.mig_enabled)
    if layout[0].profile == WHOLE:
        return goals.MODE_OFF
    present = {instance.placement.identity: instance.shape for instance in gpu.instances}
    shapes = []
    for instance in layout:
        placement, _ = names.parse_placement(gpu.model, str(instance))
        is_only_left = instance.create_at is None and not (instance.tasks or instance.service)
        inherited = present.get(placement.identity) if is_only_left else None
        # An instance that the plan only leaves in place keeps its compute instances, split or not.
        shapes.append(inherited if inherited and inherited.sizes else InstanceShape.whole(placement))
    return goals.of_shapes(gpu.model, shapes)


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Resume the batches. A static share's layouts are restored with those of `mig`."""
    from .runner import handover

    return handover.boot_resources(host)
