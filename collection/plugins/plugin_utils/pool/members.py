"""The hosts of a pool, as the planner should see them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils.errors import InvalidInput
from ...module_utils.mig import description, names, records
from ...module_utils.mig.model import Gpu, Placement
from ...module_utils.workload import shares
from ...module_utils.workload.shares import Share
from ..manifest import WHOLE
from ..planner.inputs import PoolGpu, Standing
from ..planner.plan import GpuPlan


@dataclass(frozen=True)
class Member:
    """An observed host, for one workload."""

    host: str
    # Those that the workload may use, and the node's other MIG-capable ones.
    gpus: tuple[Gpu, ...]
    others: tuple[Gpu, ...]
    cores: int | None
    strategy: str | None
    # Whether work that is in the way will be drained.
    drains: bool
    share: Share | None

    @classmethod
    def parse(cls, host: str, observed: Mapping[str, Any], workload: str) -> Member:
        """`observed` is the node's answer, with the host's `strategy` and `drains` added."""
        own = records.workload_owner(workload)
        chosen = observed["selected"]
        if chosen is None:
            chosen = [gpu["uuid"] for gpu in observed["gpus"] if gpu["mig_capable"] and gpu["owner"] in (None, own)]
        gpus = [description.parse(gpu) for gpu in observed["gpus"]]
        return cls(
            host,
            tuple(gpu for gpu in gpus if gpu.uuid in chosen),
            tuple(gpu for gpu in gpus if gpu.uuid not in chosen and gpu.mig_capable),
            observed["cores"],
            observed["strategy"],
            observed["drains"],
            shares.find(observed["shares"], workload),
        )

    def pool_gpus(self, previous: Share | None, *, avoid_work: bool = True) -> list[PoolGpu]:
        """What stands is what the previous plan declared, so that drift does not sway the next plan."""
        planned = {gpu["uuid"]: GpuPlan.from_json(gpu) for gpu in previous["gpus"]} if previous else {}
        strategy, single_profile = self._strategy()
        return [
            PoolGpu(
                self.host,
                gpu.index,
                gpu.model,
                uuid=gpu.uuid,
                cores=self.cores,
                standing=_standing(gpu, planned.get(gpu.uuid), avoid_work and not self.drains),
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
        inherited = [(_placement(gpu, str(instance)), math.isinf(instance.ready_at)) for instance in layout]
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


def _placement(gpu: Gpu, text: str) -> Placement:
    return names.parse_placement(gpu.model, text)[0]


def _whole(placement: Placement) -> list[int]:
    return [placement.profile.compute_slices]
