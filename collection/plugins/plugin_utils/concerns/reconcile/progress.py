"""What a member's batch has come to, as the planner should see it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from ....module_utils.concerns.reconcile.plans.plan import Place
from ....module_utils.concerns.reconcile.runner.progress import FAILED, QUEUED
from ....module_utils.hardware.gpu.model import WHOLE, Gpu
from ...inputs.manifest import Task
from ...planner.inputs import PoolGpu, Standing
from .members import Member, placement_of
from .workload import spec_of

# What a task that is past its estimate, or has none, is taken to need yet.
OVERDUE_SECONDS = 1.0


def has_changed(member: Member, task: Task) -> bool:
    known = member.batch.tasks.get(task.name)
    return known is None or known.spec != spec_of(task).fingerprint(member.key).spec


def is_pending(member: Member, task: Task) -> bool:
    """True if it will have to be started, once the node has it as it is now."""
    known, fingerprint = member.batch.tasks.get(task.name), spec_of(task).fingerprint(member.key)
    if known is None or known.content != fingerprint.content:
        return True
    is_waiting = known.status == QUEUED and task.name not in member.batch.running
    return is_waiting or (known.status == FAILED and known.spec != fingerprint.spec)


def pool_gpus(member: Member) -> list[PoolGpu]:
    """Idle instances are left out: the hand-over or the runner takes them away."""
    gpus = []
    for gpu, blank in zip(member.gpus, member.pool_gpus(), strict=True):
        running = {
            Place(*each["place"]): round(max(each["seconds_left"], OVERDUE_SECONDS), 1)
            for each in member.batch.running.values()
            if each["place"][0] == gpu.uuid
        }
        whole = max((left for place, left in running.items() if place.profile == WHOLE), default=0.0)
        standing = (*_foreign(member, gpu), *_own(gpu, running))
        gpus.append(replace(blank, cores=member.task_cores, standing=standing, busy_until=whole))
    return gpus


def _own(gpu: Gpu, running: Mapping[Place, float]) -> list[Standing]:
    return [Standing(placement_of(gpu.model, str(at)), left) for at, left in running.items() if at.profile != WHOLE]


def _foreign(member: Member, gpu: Gpu) -> list[Standing]:
    """Another's work stays for good, unless it will be drained before the batch takes the GPU."""
    is_held = gpu.uuid in member.held
    # The runner may have made an instance, and started on it, between the node's reading of its journal and its GPUs.
    own = [place for place in member.batch.made if place.gpu == gpu.uuid]
    return [
        Standing(each.placement, math.inf)
        for each in gpu.instances
        if any(device.processes for device in each.devices)
        and (is_held or not member.drains)
        and not any(place.start in each.placement.slices or each.placement.start in _slices(place) for place in own)
    ]


def _slices(place: Place) -> range:
    return range(place.start, place.start + place.span)
