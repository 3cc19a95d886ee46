"""The hosts of a pool, as the planner should see them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, Place
from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.concerns.reconcile.runner.progress import DONE
from ....module_utils.concerns.reconcile.runner.specs import masked, profiling_name
from ....module_utils.core.errors import InvalidInput
from ....module_utils.hardware.gpu import description, names, records
from ....module_utils.hardware.gpu.model import WHOLE, Gpu, GpuModel, Placement
from ...planner.inputs import Delays, PoolGpu, Standing
from .pools import PoolTerms


@dataclass(frozen=True)
class MemberSurvey:
    """A pool's host, before the workload is read: what its variables say, and what its node answered."""

    terms: PoolTerms
    strategy: str | None
    # Whether work that is in the way will be drained.
    drains: bool
    # To the request `pool_member`. Member.parse reads it.
    answer: Mapping[str, Any]

    @property
    def latest_share(self) -> Share | None:
        return Share.from_json(self.answer["shares"][-1]) if self.answer["shares"] else None

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "terms": vars(self.terms)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> MemberSurvey:
        return cls(PoolTerms(**fields["terms"]), fields["strategy"], fields["drains"], fields["answer"])


class KnownTask(NamedTuple):
    status: str
    content: str
    spec: str
    place: Sequence[Any]


@dataclass(frozen=True)
class MemberBatch:
    """What a node's journal says of a workload."""

    tasks: Mapping[str, KnownTask] = field(default_factory=dict)
    # Each one's `place`, and its `seconds_left` by the plan that it began under.
    running: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    made: tuple[Place, ...] = ()

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> MemberBatch:
        tasks = {name: KnownTask(*known) for name, known in fields["tasks"].items()}
        return cls(tasks, fields["running"], tuple(Place(*place) for place in fields["made"]))

    @property
    def begun(self) -> list[str]:
        return [name for name, known in self.tasks.items() if known.status == DONE or name in self.running]

    def place(self, name: str) -> Place:
        return Place(*(self.running[name]["place"] if name in self.running else self.tasks[name].place))


@dataclass(frozen=True)
class Member:
    """An observed host, for one workload."""

    host: str
    # Those that the workload may use, and the node's other MIG-capable ones.
    gpus: tuple[Gpu, ...]
    others: tuple[Gpu, ...]
    cores: int | None
    strategy: str | None
    drains: bool
    share: Share | None
    # The rest is known only where tasks are run or profiled.
    batch: MemberBatch = field(default_factory=MemberBatch)
    # What the node's fingerprints are made with.
    key: str = field(default="", repr=False)
    timings: Mapping[str, Any] = field(default_factory=lambda: {"tasks": {}, "delays": {}})
    held: frozenset[str] = frozenset()
    task_cores: int | None = None

    @classmethod
    def parse(cls, surveyed: MemberSurvey, workload: str, nonce: str = "") -> Member:
        """`nonce` is the one that the node was asked with."""
        observed = surveyed.answer
        own = (None, *map(records.workload_owner, (workload, profiling_name(workload))))
        chosen = observed["selected"]
        if chosen is None:
            chosen = [gpu["uuid"] for gpu in observed["gpus"] if gpu["mig_capable"] and gpu["owner"] in own]
        gpus = [description.parse(gpu) for gpu in observed["gpus"]]
        member = cls(
            surveyed.terms.host,
            tuple(gpu for gpu in gpus if gpu.uuid in chosen),
            tuple(gpu for gpu in gpus if gpu.uuid not in chosen and gpu.mig_capable),
            observed["cores"],
            surveyed.strategy,
            surveyed.drains,
            next((Share.from_json(each) for each in observed["shares"] if each["workload"] == workload), None),
        )
        if "masked_key" not in observed:
            return member
        batch = observed["batches"].get(workload)
        return replace(
            member,
            batch=MemberBatch.parse(batch) if batch else MemberBatch(),
            key=masked(observed["masked_key"], nonce, observed["salt"]),
            timings=observed["timings"],
            held=frozenset(observed["held"]),
            task_cores=observed["task_cores"],
        )

    def pool_gpus(self, previous: Sequence[GpuPlan] = (), *, avoid_work: bool = True) -> list[PoolGpu]:
        """What stands is what the previous plan declared, so that drift does not sway the next plan."""
        planned = {gpu.uuid: gpu for gpu in previous}
        strategy, single_profile = self._strategy()
        return [
            PoolGpu(
                self.host,
                gpu.index,
                gpu.model,
                uuid=gpu.uuid,
                cores=self.cores,
                standing=_standing(gpu, planned.get(gpu.uuid), avoid_work and not self.drains),
                delays={name: Delays(*pair) for name, pair in self.timings["delays"].get(gpu.model.key, {}).items()},
                strategy=strategy,
                single_profile=single_profile,
            )
            for gpu in self.gpus
        ]

    def _strategy(self) -> tuple[Any, str | None]:
        """Under `single`, the node's other GPUs decide the profile, or that there is none."""
        if self.strategy != "single" or not self.others:
            return self.strategy or "mixed", None
        standing = [instance.placement.profile.name for gpu in self.others for instance in gpu.instances]
        return ("single", standing[0]) if standing else ("none", None)


def require_gpus(members: Sequence[Member], workload: str) -> None:
    if not any(member.gpus for member in members):
        taken = "its MIG-capable GPUs have other owners" if any(member.others for member in members) else ""
        raise InvalidInput(
            f"the pool has no GPU for it: {taken or 'no MIG-capable GPU was found'}",
            where=f"workload {workload}",
            remedy="List GPUs in `devices`" + (", with `allow: [takeover]` to take them." if taken else "."),
        )


def _standing(gpu: Gpu, planned: GpuPlan | None, avoid_work: bool) -> tuple[Standing, ...]:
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
        standing.append(
            Standing(
                placement,
                busy_until=math.inf if busy and avoid_work else 0.0,
                reusable=instance is None
                or [device.compute_slices for device in instance.devices] == _whole(placement),
            )
        )
    return tuple(standing)


def placement_of(model: GpuModel, text: str) -> Placement:
    return names.parse_placement(model, text)[0]


def _whole(placement: Placement) -> list[int]:
    return [placement.profile.compute_slices]
