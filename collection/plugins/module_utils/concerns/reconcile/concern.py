"""Converges a node to its share of a plan."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...core.store import STATE_DIR
from ...hardware.gpu import description, foresight, names, nvml, records
from ...hardware.gpu.model import WHOLE, Gpu, InstanceShape
from ...hardware.gpu.selection import select
from ..mig import goals
from ..mig.concern import layout_resources, release_resources
from . import stored_shares
from .plans.plan import GpuPlan
from .plans.share import Share
from .stored_shares import StoredShare


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    options, policy = request.options, request.policy
    pause_services = options.get("pause_services", ())
    if previewed := request.previewed("mig").get("gpus", ()):
        host = foresight.after_mig(host, nvml.observe(host), records.owners(host), previewed)
    if "release" in options:
        workload = options["release"]
        released = release_resources(host, policy, records.workload_owner(workload), pause_services=pause_services)
        return [*_forgetting(host, workload), *released, StoredShare(host, workload, None)]
    share = (
        Share.from_json(options["share"]) if options.get("share") else next(reversed(stored_shares.load(host)), None)
    )
    if share is None:
        return []
    planned = {str(gpu.uuid): gpu for gpu in share.gpus}
    gpus = select(nvml.observe(host), list(planned))
    if share.figures.static:
        layouts = {gpu.uuid: _goal(gpu, planned[gpu.uuid]) for gpu in gpus}
        before, after = _forgetting(host, share.workload), []
    else:
        from .timed import hand_over  # The runner is loaded only on nodes that have a batch.

        layouts, batch = hand_over(options, host, share, gpus)
        before, after = [], [batch]
    converging = layout_resources(
        host,
        policy,
        records.workload_owner(share.workload),
        layouts,
        mig_strategy=options.get("mig_strategy"),
        beside=[description.parse(gpu) for gpu in previewed],
        pause_services=pause_services,
    )
    return [*before, *converging, StoredShare(host, share.workload, share), *after]


def _forgetting(host: Host, workload: str) -> list[AnyResource]:
    if not host.path(f"{STATE_DIR}/batches").exists():
        return []
    from .timed import forgetting

    return forgetting(host, workload)


def _goal(gpu: Gpu, planned: GpuPlan) -> goals.Goal:
    layout = planned.layout
    if not layout:
        # The plan has no use for this GPU, so it stays as it is.
        return goals.Goal(enabled=gpu.mig_enabled)
    if layout[0].profile == WHOLE:
        return goals.MODE_OFF
    standing = {instance.placement.identity: instance.shape for instance in gpu.instances}
    shapes = []
    for instance in layout:
        placement, _ = names.parse_placement(gpu.model, str(instance))
        inherited = standing.get(placement.identity) if instance.create_at is None and not instance.tasks else None
        # An instance that the plan merely leaves standing keeps its compute instances, split or not.
        shapes.append(inherited if inherited and inherited.sizes else InstanceShape.whole(placement))
    return goals.of_shapes(gpu.model, shapes)


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Resume the batches. A static share's layouts are restored with those of `mig`."""
    from .runner import handover

    return handover.boot_resources(host)
