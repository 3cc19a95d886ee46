"""A timed share, which the node's runner follows."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..converge import AnyResource
from ..cpuset import cpulist
from ..host import Host
from ..mig import goals, names, records
from ..mig.model import WHOLE, Gpu, Partition
from ..runner import cores, handover, timings
from ..runner.batch import Batch, batches, node_key
from ..runner.progress import Assignment
from ..runner.specs import masked, profiling_name
from .shares import Share


@dataclass(frozen=True)
class Cleared(goals.Goal):
    """MIG on, and no instance but those that the plan leaves to other work. Boot restores the mode alone."""

    kept: frozenset[tuple[int, int]] = frozenset()

    def partitions_on(self, gpu: Gpu) -> tuple[Partition, ...]:
        return tuple(each.partition for each in gpu.instances if each.placement.identity in self.kept)


def hand_over(
    options: Mapping[str, Any], host: Host, share: Share, gpus: Sequence[Gpu]
) -> tuple[dict[str, goals.Goal], AnyResource]:
    """Return what the GPUs must be like first, and the resource that then gives the runner its work."""
    batch = Batch(host, share["workload"])
    (stamp,) = share["hosts"].values()
    assignment = Assignment(share["gpus"], stamp["earlier"], handover.settings_for(batch, options))
    specs = handover.parse_specs(options, host) if "tasks" in options else None
    resource = handover.BatchShare(batch, assignment, specs, start=options.get("start", True))
    outlook, places = resource.observe(), assignment.places().values()
    # What stands on a GPU that the batch holds is the runner's, and what stands after the batch is nobody's concern.
    to_clear = outlook.to_hold - outlook.held
    planned, whole = {each["uuid"]: each for each in share["gpus"]}, {at.gpu for at in places if at.profile == WHOLE}
    used = {place.gpu for place in places}

    def goal(gpu: Gpu) -> goals.Goal:
        if gpu.uuid not in used:
            return goals.Goal(enabled=gpu.mig_enabled)
        if gpu.uuid in whole:
            return goals.MODE_OFF
        if gpu.uuid not in to_clear:
            return goals.MODE_ON
        busy = (f"{each['profile']}@{each['start']}" for each in planned[gpu.uuid]["instances"] if _is_foreign(each))
        return Cleared(enabled=True, kept=frozenset(names.parse_placement(gpu.model, at)[0].identity for at in busy))

    return {gpu.uuid: goal(gpu) for gpu in gpus}, resource


def _is_foreign(instance: Mapping[str, Any]) -> bool:
    return instance["ready_at"] is None


def forgetting(host: Host, workload: str) -> list[AnyResource]:
    return [each for name in (workload, profiling_name(workload)) for each in handover.forgetting(Batch(host, name))]


def describe_member(options: Mapping[str, Any], host: Host, gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The controller needs the node's key to tell which tasks have changed, and nobody else may see it."""
    salt, found = secrets.token_hex(8), batches(host)
    cache = timings.load(host)
    return {
        "salt": salt,
        "masked_key": masked(node_key(host), options["nonce"], salt),
        "batches": {batch.workload: _describe_batch(batch) for batch in found},
        "timings": cache if options.get("profile") else {**cache, "tasks": {}},
        "held": [uuid for uuid, record in records.load(host).items() if record.held],
        "task_cores": _task_cores(options, host, gpus),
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


def _task_cores(options: Mapping[str, Any], host: Host, gpus: Sequence[Gpu]) -> int | None:
    """Partitions count as they will be, where the same survey has previewed them."""
    previewed = options.get("previews", {}).get("cpuset", {}).get("partitions")
    partitions = cores.partitions(host)
    if previewed is not None:
        partitions = {each["name"]: cpulist.parse(each["cpus"]) for each in previewed}
    chosen = cores.choose_partition(host, partitions, options.get("partition"), [gpu.pci_address for gpu in gpus])
    return cores.core_count(host, partitions.get(chosen or ""))
