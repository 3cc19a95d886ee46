"""A timed share, which the node's runner follows."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...hardware.cpu import cpulist
from ...hardware.gpu import records
from ...hardware.gpu.model import WHOLE, Gpu
from ..mig import goals
from . import reservation, stored_shares
from .batch_goals import around_tasks
from .member_answer import KnownTask, MemberAnswer, MemberBatch
from .plans.share import Share
from .runner import cores, handover, learning, timings
from .runner.batch import Batch, in_folders, node_key
from .runner.progress import Assignment
from .runner.specs import masked, profiling_name


def hand_over(
    options: Mapping[str, Any], host: Host, share: Share, gpus: Sequence[Gpu]
) -> tuple[dict[str, goals.Goal], list[AnyResource]]:
    """Return what the GPUs must be like first, and the resources that then give the runner its work."""
    batch = Batch(host, share.workload)
    assignment = Assignment(share.gpus, share.stamp.earlier or {}, handover.settings_for(batch, options))
    specs = handover.parse_specs(options, host) if "tasks" in options else None
    stored = stored_shares.of_workload(host, share.workload)
    has_new_work = stored is None or stored.stamp.work != share.stamp.work
    resource = handover.BatchShare(
        batch, assignment, specs, start=options.get("start", True), estimates=share.estimates, has_new_work=has_new_work
    )
    state, places = resource.observe(), assignment.places().values()
    # Only a GPU that the batch is about to take is cleared. From then on, its instances are the runner's.
    to_clear = state.gpus_to_hold - state.taken_gpus
    planned, whole = {each.uuid: each for each in share.gpus}, {at.gpu for at in places if at.profile == WHOLE}
    used = {place.gpu for place in places}

    def goal(gpu: Gpu) -> goals.Goal:
        own = planned[gpu.uuid]
        if not own.replicas and gpu.uuid not in used:
            return goals.Goal(enabled=gpu.mig_enabled)
        if not own.replicas and gpu.uuid in whole:
            return goals.MODE_OFF
        return around_tasks(gpu, own, clears=gpu.uuid in to_clear and gpu.uuid in used)

    # A preview harms nothing, and an audit that overlaps a run has found no fault.
    checks = [reservation.AsSurveyed(batch, share.onto)] if share.onto and not host.read_only else []
    return {gpu.uuid: goal(gpu) for gpu in gpus}, [*checks, resource]


def forgetting(host: Host, workload: str) -> list[AnyResource]:
    return [each for name in (workload, profiling_name(workload)) for each in handover.forgetting(Batch(host, name))]


def with_batches(member: MemberAnswer, request: Request, host: Host, gpus: Sequence[Gpu]) -> MemberAnswer:
    """The controller needs the node's key to tell which tasks have changed, and nobody else may see it."""
    salt, cache = secrets.token_hex(8), timings.load(host)
    found, partitions = list(in_folders(host)), cores.partitions(host)
    if (previewed := request.previewed("cpusets").get("partitions")) is not None:
        partitions = {each["name"]: cpulist.parse(each["cpus"]) for each in previewed}
    known = {batch.workload: _member_batch(batch) for batch in found}
    return replace(
        member,
        # Where a stored share still holds, the controller sends it back as it is.
        shares=[
            replace(share, onto=known.get(share.workload, MemberBatch({}, ())).surveyed(share))
            for share in member.shares
        ],
        salt=salt,
        masked_key=masked(node_key(host), request.options["nonce"], salt),
        batches=known,
        timings=cache if request.options.get("profile") else cache._replace(tasks={}),
        runs=learning.known(host, found),
        held_gpus=[uuid for uuid, record in records.load(host).items() if record.held],
        task_cores=cores.core_limit(host, partitions, request.options.get("partition"), gpus),
    )


def _member_batch(batch: Batch) -> MemberBatch:
    progress = batch.progress
    places = {name: record.last.place for name, record in progress.records.items() if record.last}
    # A task may have run somewhere else than planned.
    planned = progress.assignment.places().items()
    places |= {name: place for name, place in planned if name not in places or progress.is_startable(name)}
    places |= {name: attempt.place for name, attempt in progress.running.items()}
    left = {name: each.started + each.planned_seconds - time.time() for name, each in progress.running.items()}
    tasks = {
        name: KnownTask(progress.status(name), record.content, record.spec, left.get(name), places.get(name))
        for name, record in progress.records.items()
    }
    # Destroyed instances count too, because the GPUs were read a moment before the journal.
    made = sorted(progress.made.union(each.place for each in progress.changes if progress.is_open))
    return MemberBatch(tasks, made, batch.journal_id, reservation.load(batch), batch.damage)
