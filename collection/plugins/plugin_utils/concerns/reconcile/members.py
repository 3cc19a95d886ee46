"""The hosts of a pool, as the planner should see them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....module_utils.concerns.reconcile.member_answer import MemberAnswer, MemberBatch
from ....module_utils.concerns.reconcile.plans.plan import GpuPlan
from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.concerns.reconcile.runner.progress import FAILED, QUEUED
from ....module_utils.concerns.reconcile.runner.specs import masked, profiling_name
from ....module_utils.core.errors import InvalidInput
from ....module_utils.core.json_value import JsonValue
from ....module_utils.hardware.gpu import description, records
from ....module_utils.hardware.gpu.model import WHOLE, Gpu
from ....module_utils.hardware.gpu.names import placement_of
from ...inputs.manifest import Task
from ...planner.inputs import Delays, PoolGpu, StandingInstance
from .pools import PoolTerms
from .workload import spec_of

# The least that a running task is assumed to need. One that is past its estimate runs on for as long again.
LEAST_SECONDS_LEFT = 1.0


@dataclass(frozen=True)
class MemberSurvey(JsonValue):
    """A pool's host, before the workload is read: what its variables say, and what its node answered."""

    terms: PoolTerms
    strategy: str | None
    # Whether work that is in the way will be drained.
    drains: bool
    answer: MemberAnswer
    has_scheduler: bool = False

    @property
    def latest_share(self) -> Share | None:
        return self.answer.shares[-1] if self.answer.shares else None


@dataclass(frozen=True)
class Member:
    """An observed host, for one workload."""

    host: str
    # Those that the workload may use, and the node's other MIG-capable ones.
    gpus: tuple[Gpu, ...]
    others: tuple[Gpu, ...]
    strategy: str | None
    drains: bool
    share: Share | None
    batch: MemberBatch
    answer: MemberAnswer
    # What the node's fingerprints are made with.
    key: str = field(repr=False)
    has_scheduler: bool = False

    @classmethod
    def parse(cls, surveyed: MemberSurvey, workload: str, nonce: str = "") -> Member:
        """`nonce` is the one that the node was asked with."""
        answer, chosen = surveyed.answer, surveyed.answer.selected
        if chosen is None:
            chosen = _free_gpus(answer, workload)
        gpus = list(map(description.parse, answer.gpus))
        return cls(
            surveyed.terms.host,
            tuple(gpu for gpu in gpus if gpu.uuid in chosen),
            tuple(gpu for gpu in gpus if gpu.uuid not in chosen and gpu.mig_capable),
            surveyed.strategy,
            surveyed.drains,
            next((share for share in answer.shares if share.workload == workload), None),
            answer.batches.get(workload, MemberBatch({}, ())),
            answer,
            answer.masked_key and masked(answer.masked_key, nonce, answer.salt),
            surveyed.has_scheduler,
        )

    def has_changed(self, task: Task) -> bool:
        known = self.batch.tasks.get(task.name)
        return known is None or known.spec != spec_of(task).fingerprint(self.key).spec

    def is_pending(self, task: Task) -> bool:
        """True if the node will have to start the task, once it has been given the task's present form."""
        known, fingerprint = self.batch.tasks.get(task.name), spec_of(task).fingerprint(self.key)
        if known is None or known.content != fingerprint.content:
            return True
        return known.status == QUEUED or (known.status == FAILED and known.spec != fingerprint.spec)

    def pool_gpus(self, previous: Sequence[GpuPlan] = (), *, avoid_work: bool = True) -> list[PoolGpu]:
        """For a static plan. The layouts are taken from the previous plan, so that drift does not sway the next."""
        planned = {gpu.uuid: gpu for gpu in previous}
        strategy, single_profile = self._strategy()
        delays = self.answer.timings.delays
        return [
            PoolGpu(
                self.host,
                gpu.index,
                gpu.model,
                uuid=gpu.uuid,
                cores=self.answer.cores,
                standing=_standing(gpu, planned.get(gpu.uuid), avoid_work and not self.drains),
                delays={name: Delays(*pair) for name, pair in delays.get(gpu.model.key, {}).items()},
                strategy=strategy,
                single_profile=single_profile,
            )
            for gpu in self.gpus
        ]

    def busy_pool_gpus(self) -> list[PoolGpu]:
        """For a timed plan. Idle instances are left out, because the hand-over or the runner destroys them."""
        gpus, known = [], self.batch.tasks.values()
        running = {task.place: task.seconds_left for task in known if task.place and task.seconds_left is not None}
        for gpu, idle in zip(self.gpus, self.pool_gpus(), strict=True):
            busy = {
                at: round(max(abs(left), LEAST_SECONDS_LEFT), 1) for at, left in running.items() if at.gpu == gpu.uuid
            }
            whole = max((left for at, left in busy.items() if at.profile == WHOLE), default=0.0)
            own = [
                StandingInstance(placement_of(gpu.model, str(at)), left)
                for at, left in busy.items()
                if at.profile != WHOLE
            ]
            standing = (*self._other_work(gpu), *own)
            gpus.append(replace(idle, cores=self.answer.task_cores, standing=standing, busy_until=whole))
        return gpus

    def _other_work(self, gpu: Gpu) -> list[StandingInstance]:
        """Other work keeps its instance for good, unless it will be drained before the batch takes the GPU."""
        if self.drains and gpu.uuid not in self.answer.held_gpus:
            return []
        # The runner may have made an instance and started a task on it since the node read its journal.
        own = {place.start + at for place in self.batch.made if place.gpu == gpu.uuid for at in range(place.span)}
        busy = (each.placement for each in gpu.instances if any(device.processes for device in each.devices))
        return [StandingInstance(placement, math.inf) for placement in busy if own.isdisjoint(placement.slices)]

    def _strategy(self) -> tuple[Any, str | None]:
        """Under `single`, the node's other GPUs decide the profile, or that there is none."""
        if self.strategy != "single" or not self.others:
            return self.strategy or "mixed", None
        profiles = [instance.placement.profile.name for gpu in self.others for instance in gpu.instances]
        return ("single", profiles[0]) if profiles else ("none", None)


def _free_gpus(answer: MemberAnswer, workload: str) -> list[str]:
    """Without `devices`, a workload has its own GPUs, those with no owner, and those that the declaration moves."""
    own = (None, *map(records.workload_owner, (workload, profiling_name(workload))))
    present = {records.workload_owner(share.workload) for share in answer.shares}
    # A workload that it already shares the node with is not an earlier name of its own.
    neighbours = present if records.workload_owner(workload) in present else set()
    return [
        gpu["uuid"]
        for gpu in answer.gpus
        if gpu["mig_capable"]
        and (gpu["owner"] in own or (gpu["uuid"] in answer.movable and gpu["owner"] not in neighbours))
    ]


def require_gpus(members: Sequence[Member], workload: str) -> None:
    if not any(member.gpus for member in members):
        taken = "its MIG-capable GPUs have other owners" if any(member.others for member in members) else ""
        lost = "".join(f". {member.host}: {card.rstrip('.')}" for member in members for card in member.answer.lost)
        raise InvalidInput(
            f"the pool has no GPU for it: {taken or 'no MIG-capable GPU was found'}{lost}",
            where=f"workload {workload}",
            remedy="List GPUs in `devices`" + (", with `allow: [takeover]` to take them." if taken else "."),
        )


def _standing(gpu: Gpu, planned: GpuPlan | None, avoid_work: bool) -> tuple[StandingInstance, ...]:
    """An instance is planned around while it holds work that was there before the workload came."""
    found = {instance.placement.identity: instance for instance in gpu.instances}
    if planned is None or not planned.layout:
        inherited = [(instance.placement, True) for instance in gpu.instances]
    else:
        layout = [instance for instance in planned.layout if instance.profile != WHOLE]
        inherited = [(placement_of(gpu.model, str(instance)), math.isinf(instance.ready_at)) for instance in layout]
    standing = []
    for placement, foreign in inherited:
        instance = found.get(placement.identity) if foreign else None
        busy = instance is not None and any(device.processes for device in instance.devices)
        sizes = None if instance is None else [device.compute_slices for device in instance.devices]
        reusable = sizes in (None, [placement.profile.compute_slices])
        standing.append(
            StandingInstance(placement, busy_until=math.inf if busy and avoid_work else 0.0, reusable=reusable)
        )
    return tuple(standing)
