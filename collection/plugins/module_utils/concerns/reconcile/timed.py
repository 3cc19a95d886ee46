"""A timed share, which the node's runner follows."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...hardware.cpu import cpulist
from ...hardware.gpu import names, records
from ...hardware.gpu.model import WHOLE, Gpu, InstanceShape
from ..mig import goals
from .plans.share import Share
from .runner import cores, handover, timings
from .runner.batch import Batch, batches, node_key
from .runner.progress import Assignment
from .runner.specs import masked, profiling_name


@dataclass(frozen=True)
class Cleared(goals.Goal):
    """MIG on, and no instance but those that the plan leaves to other work. Boot restores the mode alone."""

    kept: frozenset[tuple[int, int]] = frozenset()

    def shapes_on(self, gpu: Gpu) -> tuple[InstanceShape, ...]:
        return tuple(each.shape for each in gpu.instances if each.placement.identity in self.kept)


def hand_over(
    options: Mapping[str, Any], host: Host, share: Share, gpus: Sequence[Gpu]
) -> tuple[dict[str, goals.Goal], AnyResource]:
    """Return what the GPUs must be like first, and the resource that then gives the runner its work."""
    batch = Batch(host, share.workload)
    assignment = Assignment(
        [gpu.to_json() for gpu in share.gpus], share.stamp.to_json()["earlier"], handover.settings_for(batch, options)
    )
    specs = handover.parse_specs(options, host) if "tasks" in options else None
    resource = handover.BatchShare(batch, assignment, specs, start=options.get("start", True))
    outlook, places = resource.observe(), assignment.places().values()
    # What stands on a GPU that the batch holds is the runner's, and what stands after the batch is nobody's concern.
    to_clear = outlook.to_hold - outlook.held
    planned, whole = {each.uuid: each for each in share.gpus}, {at.gpu for at in places if at.profile == WHOLE}
    used = {place.gpu for place in places}

    def goal(gpu: Gpu) -> goals.Goal:
        if gpu.uuid not in used:
            return goals.Goal(enabled=gpu.mig_enabled)
        if gpu.uuid in whole:
            return goals.MODE_OFF
        if gpu.uuid not in to_clear:
            return goals.MODE_ON
        busy = (str(each) for each in planned[gpu.uuid].instances if math.isinf(each.ready_at))
        return Cleared(enabled=True, kept=frozenset(names.parse_placement(gpu.model, at)[0].identity for at in busy))

    return {gpu.uuid: goal(gpu) for gpu in gpus}, resource


def forgetting(host: Host, workload: str) -> list[AnyResource]:
    return [each for name in (workload, profiling_name(workload)) for each in handover.forgetting(Batch(host, name))]


def describe_member(request: Request, host: Host, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The controller needs the node's key to tell which tasks have changed, and nobody else may see it."""
    salt, found = secrets.token_hex(8), batches(host)
    cache = timings.load(host)
    return {
        "salt": salt,
        "masked_key": masked(node_key(host), request.options["nonce"], salt),
        "batches": {batch.workload: _describe_batch(batch) for batch in found},
        "timings": cache if request.options.get("profile") else {**cache, "tasks": {}},
        "held": [uuid for uuid, record in records.load(host).items() if record.held],
        "task_cores": _task_cores(request, host, gpus),
    }


def _describe_batch(batch: Batch) -> dict[str, Any]:
    progress, planned = batch.progress, batch.progress.assignment.places()
    return {
        "tasks": {
            name: [record.status, record.content, record.spec, planned.get(name) or (last and last.place)]
            for name, record in progress.records.items()
            for last in [progress.running.get(name, record.last)]
        },
        "running": {
            name: {"place": each.place, "seconds_left": each.started + each.planned_seconds - time.time()}
            for name, each in progress.running.items()
        },
        # With those that have gone: the GPUs were read a moment before the journal.
        "made": sorted(progress.made.union(each.place for each in progress.changes if progress.is_open)),
    }


def _task_cores(request: Request, host: Host, gpus: Sequence[Gpu]) -> int | None:
    """Partitions count as they will be, where the same survey has previewed them."""
    previewed = request.previewed("cpusets").get("partitions")
    partitions = cores.partitions(host)
    if previewed is not None:
        partitions = {each["name"]: cpulist.parse(each["cpus"]) for each in previewed}
    chosen = cores.choose_partition(
        host, partitions, request.options.get("partition"), [gpu.pci_address for gpu in gpus]
    )
    return cores.core_count(host, partitions.get(chosen or ""))
