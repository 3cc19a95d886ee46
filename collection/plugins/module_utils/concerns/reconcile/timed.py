"""A timed share, which the node's runner follows."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...hardware.cpu import cpulist
from ...hardware.gpu import names, records
from ...hardware.gpu.model import WHOLE, Gpu, InstanceShape
from ..mig import goals
from .member_answer import KnownTask, MemberAnswer, MemberBatch
from .plans.share import Share
from .runner import cores, handover, timings
from .runner.batch import Batch, batches, node_key
from .runner.progress import Assignment, Progress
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
    assignment = Assignment(share.gpus, share.stamp.earlier or {}, handover.settings_for(batch, options))
    specs = handover.parse_specs(options, host) if "tasks" in options else None
    resource = handover.BatchShare(batch, assignment, specs, start=options.get("start", True))
    state, places = resource.observe(), assignment.places().values()
    # Only a GPU that the batch is about to take is cleared. From then on, its instances are the runner's.
    to_clear = state.gpus_to_hold - state.held_gpus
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


def with_batches(member: MemberAnswer, request: Request, host: Host, gpus: Sequence[Gpu]) -> MemberAnswer:
    """The controller needs the node's key to tell which tasks have changed, and nobody else may see it."""
    salt, cache = secrets.token_hex(8), timings.load(host)
    partitions = cores.partitions(host)
    if (previewed := request.previewed("cpusets").get("partitions")) is not None:
        partitions = {each["name"]: cpulist.parse(each["cpus"]) for each in previewed}
    return replace(
        member,
        salt=salt,
        masked_key=masked(node_key(host), request.options["nonce"], salt),
        batches={batch.workload: _member_batch(batch.progress) for batch in batches(host)},
        timings=cache if request.options.get("profile") else cache._replace(tasks={}),
        held_gpus=[uuid for uuid, record in records.load(host).items() if record.held],
        task_cores=cores.core_limit(host, partitions, request.options.get("partition"), gpus),
    )


def _member_batch(progress: Progress) -> MemberBatch:
    places = {name: record.last.place for name, record in progress.records.items() if record.last}
    places |= progress.assignment.places() | {name: attempt.place for name, attempt in progress.running.items()}
    left = {name: each.started + each.planned_seconds - time.time() for name, each in progress.running.items()}
    tasks = {
        name: KnownTask(progress.status(name), record.content, record.spec, left.get(name), places.get(name))
        for name, record in progress.records.items()
    }
    # Destroyed instances count too, because the GPUs were read a moment before the journal.
    return MemberBatch(tasks, sorted(progress.made.union(each.place for each in progress.changes if progress.is_open)))
