"""Converges a node to its share of a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..converge import AnyResource
from ..host import Host
from ..mig import description, foresight, goals, names, nvml, records
from ..mig.concern import layout_resources, release_resources
from ..mig.model import WHOLE, Gpu, Partition
from ..mig.selection import select
from ..steps import Policy
from ..store import STATE_DIR
from . import shares
from .member import previewed_by_mig
from .shares import StoredShare


def resources(options: Mapping[str, Any], host: Host, policy: Policy) -> Sequence[AnyResource]:
    pause_services = options.get("pause_services", ())
    if previewed := previewed_by_mig(options):
        host = foresight.after_mig(host, nvml.observe(host), records.owners(host), previewed)
    if "release" in options:
        workload = options["release"]
        released = release_resources(host, policy, records.workload_owner(workload), pause_services=pause_services)
        return [*_forgetting(host, workload), *released, StoredShare(host, workload, None)]
    share = options["share"] or next(reversed(shares.load(host)), None)
    if share is None:
        return []
    planned = {gpu["uuid"]: gpu for gpu in share["gpus"]}
    gpus = select(nvml.observe(host), list(planned))
    if share["static"]:
        layouts = {gpu.uuid: _goal(gpu, planned[gpu.uuid]) for gpu in gpus}
        before, after = _forgetting(host, share["workload"]), []
    else:
        from .timed import hand_over  # The runner is loaded only on nodes that have a batch.

        layouts, batch = hand_over(options, host, share, gpus)
        before, after = [], [batch]
    converging = layout_resources(
        host,
        policy,
        records.workload_owner(share["workload"]),
        layouts,
        mig_strategy=options.get("mig_strategy"),
        beside=[description.parse(gpu) for gpu in previewed],
        pause_services=pause_services,
    )
    return [*before, *converging, StoredShare(host, share["workload"], share), *after]


def _forgetting(host: Host, workload: str) -> list[AnyResource]:
    if not host.path(f"{STATE_DIR}/batches").exists():
        return []
    from .timed import forgetting

    return forgetting(host, workload)


def _goal(gpu: Gpu, planned: Mapping[str, Any]) -> goals.Goal:
    layout = [instance for instance in planned["instances"] if instance["destroy_at"] is None]
    if not layout:
        # The plan has no use for this GPU, so it stays as it is.
        return goals.Goal(enabled=gpu.mig_enabled)
    if layout[0]["profile"] == WHOLE:
        return goals.MODE_OFF
    standing = {instance.placement.identity: instance.partition for instance in gpu.instances}
    partitions = []
    for instance in layout:
        placement, _ = names.parse_placement(gpu.model, f"{instance['profile']}@{instance['start']}")
        inherited = (
            standing.get(placement.identity) if instance["create_at"] is None and not instance["tasks"] else None
        )
        # An instance that the plan merely leaves standing keeps its compute instances, split or not.
        partitions.append(inherited if inherited and inherited.sizes else Partition.whole(placement))
    return goals.of_partitions(gpu.model, partitions)
