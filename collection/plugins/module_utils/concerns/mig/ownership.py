"""Each GPU has one owner: the steps that claim a GPU, record what it boots into, and let it go."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.converge import Resource
from ...core.errors import Refused
from ...core.host import Host
from ...core.steps import OptIn, Step
from ...hardware.gpu import records
from ...hardware.gpu.model import Gpu, GpuSnapshot
from ...hardware.gpu.records import GpuRecord, StoredLayout
from .changes import GpuStep, after_steps
from .goals import Goal


@dataclass(frozen=True)
class ClaimStep(GpuStep):
    record: GpuRecord | None = None


def claim(gpu: Gpu, record: GpuRecord | None, owner: str, *, is_moved: bool = False) -> list[ClaimStep]:
    """A claim comes before any change, so that the original layout is on record even if the run is killed.

    `is_moved` says that the host's declaration gives the GPU to `owner`, and to nobody else.
    """
    if record is None:
        fresh = GpuRecord(owner, StoredLayout.of(gpu))
        return [ClaimStep("claim", str(gpu), f"record it as owned by {owner}", uuid=gpu.uuid, record=fresh)]
    if record.owner == owner:
        return []
    if record.held:
        raise Refused(
            f"it belongs to {record.owner}, whose batch is running on it",
            where=str(gpu),
            remedy="Let the batch finish, or end it with `farfleet cancel`. Nothing was changed.",
        )
    taken = replace(record, owner=owner)
    if is_moved and not record.may_be_borrowed:
        return [
            ClaimStep("take_over", str(gpu), f"move it from {record.owner} to {owner}", uuid=gpu.uuid, record=taken)
        ]
    return [
        ClaimStep(
            "take_over",
            str(gpu),
            f"take it over for {owner}",
            needs=(OptIn.TAKEOVER,),
            reason=f"it belongs to {record.owner}, until that has been run with `state: absent`",
            uuid=gpu.uuid,
            record=taken,
        )
    ]


@dataclass(frozen=True)
class Observed:
    snapshot: GpuSnapshot
    records: Mapping[str, GpuRecord]


@dataclass(frozen=True)
class RecordStep(Step):
    uuid: str = ""
    boot: StoredLayout | None = None


@dataclass
class BootLayouts(Resource[Observed, RecordStep]):
    """Comes after Geometry, so that only a verified layout is recorded and only a restored GPU is released."""

    host: Host
    owner: str
    # Returns Geometry's last reading, which saves starting NVML again.
    latest: Callable[[], GpuSnapshot]
    goals: Mapping[str, Goal]
    released: Collection[str]
    persist: bool = True
    _written: set[str] = field(default_factory=set, init=False)
    name = "boot layout"

    def observe(self) -> Observed:
        return Observed(self.latest(), records.load(self.host))

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[RecordStep]:
        gpus = {gpu.uuid: gpu for gpu in after_steps(observed.snapshot.gpus, upstream)}
        steps = []
        for uuid in (uuid for uuid in self.goals if uuid in gpus):
            boot = self.goals[uuid].at_boot(gpus[uuid])
            recorded = observed.records[uuid].boot if uuid in observed.records else None
            if recorded and not self.persist:
                steps.append(RecordStep("forget_layout", str(gpus[uuid]), "forget its layout for boot", uuid=uuid))
            elif self.persist and recorded != boot:
                summary = "record its layout for the next boot"
                steps.append(RecordStep("record_layout", str(gpus[uuid]), summary, uuid=uuid, boot=boot))
        for uuid in (uuid for uuid, record in observed.records.items() if record.owner == self.owner):
            # While a card does not answer, its UUID is unknown, so no missing GPU counts as gone.
            is_gone = uuid not in gpus and not observed.snapshot.lost
            if is_gone and (self.goals or uuid in self.released):
                steps.append(RecordStep("release", uuid, "forget it, as it has left the node", uuid=uuid))
            elif uuid in gpus and uuid in self.released:
                steps.append(RecordStep("release", str(gpus[uuid]), f"release it from {self.owner}", uuid=uuid))
        return steps

    def unverified(self, observed: Observed) -> Sequence[str]:
        answering, lost = {gpu.uuid for gpu in observed.snapshot.gpus}, ", ".join(map(str, observed.snapshot.lost))
        return [
            f"{uuid} did not get its original layout back, and still belongs to {self.owner},"
            f" because {lost} cannot be read. Run again once it answers."
            for uuid in sorted(self.released)
            if lost and uuid not in answering
        ]

    def apply(self, step: RecordStep) -> None:
        self._written.add(step.uuid)
        record = records.load(self.host)[step.uuid]
        records.update(self.host, {step.uuid: None if step.action == "release" else replace(record, boot=step.boot)})

    def restore(self, observed: Observed) -> None:
        # Only the boot layouts: Geometry has already restored the owner of each GPU that it could restore.
        now = records.load(self.host)
        for uuid in self._written:
            before = observed.records.get(uuid)
            restored = replace(now[uuid], boot=before.boot if before else None) if uuid in now else before
            records.update(self.host, {uuid: restored})

    def view(self, observed: Observed, steps: Sequence[RecordStep]) -> Any:
        layouts = {uuid: record.boot for uuid, record in observed.records.items()}
        layouts.update((step.uuid, step.boot) for step in steps)
        gpus = {gpu.uuid: gpu for gpu in observed.snapshot.gpus}
        return {
            str(gpus.get(uuid, uuid)): describe_layout(boot, gpus.get(uuid)) for uuid, boot in layouts.items() if boot
        }


def describe_layout(boot: StoredLayout, gpu: Gpu | None) -> str:
    names = {profile.enum: profile.name for profile in gpu.model.profiles} if gpu else {}
    instances = [f"{names.get(enum, f'profile {enum}')}@{start}" for enum, start, _ in boot.instances or ()]
    return " ".join(instances) or ("MIG on" if boot.enabled else "MIG off")
