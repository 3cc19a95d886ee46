"""Each GPU has one owner: the steps that claim a GPU, record what it boots into, and let it go."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.converge import Resource
from ...core.errors import Refused
from ...core.host import Host
from ...core.steps import OptIn, Step
from ...hardware.gpu import records
from ...hardware.gpu.model import Gpu, Snapshot
from ...hardware.gpu.records import GpuRecord, StoredLayout
from .changes import GpuStep, foresee
from .goals import Goal


@dataclass(frozen=True)
class ClaimStep(GpuStep):
    record: GpuRecord | None = None


def claim(gpu: Gpu, record: GpuRecord | None, owner: str) -> list[ClaimStep]:
    """This comes before any change, so that what was found is known even after a kill."""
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
    return [
        ClaimStep(
            "take_over",
            str(gpu),
            f"take it over for {owner}",
            needs=(OptIn.TAKEOVER,),
            reason=f"it belongs to {record.owner}, until that has been run with `state: absent`",
            uuid=gpu.uuid,
            record=replace(record, owner=owner),
        )
    ]


@dataclass(frozen=True)
class Remembered:
    snapshot: Snapshot
    records: Mapping[str, GpuRecord]


@dataclass(frozen=True)
class RecordStep(Step):
    uuid: str = ""
    boot: StoredLayout | None = None


class BootLayouts(Resource[Remembered, RecordStep]):
    """Follows the GPUs' resource, so that only a verified layout is recorded and only a restored GPU released."""

    name = "boot layout"

    def __init__(
        self,
        host: Host,
        owner: str,
        latest: Callable[[], Snapshot],
        goals: Mapping[str, Goal],
        released: Collection[str],
        *,
        persist: bool = True,
    ) -> None:
        self._host = host
        self._owner = owner
        self._latest = latest
        self._goals = goals
        self._released = released
        self._persist = persist
        self._written: set[str] = set()

    def observe(self) -> Remembered:
        return Remembered(self._latest(), records.load(self._host))

    def plan(self, observed: Remembered, upstream: Sequence[Step]) -> Sequence[RecordStep]:
        gpus = {gpu.uuid: gpu for gpu in foresee(observed.snapshot.gpus, upstream)}
        steps = []
        for uuid, goal in self._goals.items():
            boot = StoredLayout(True, None) if goal.is_mode_only else StoredLayout.of(gpus[uuid])
            recorded = observed.records[uuid].boot if uuid in observed.records else None
            if recorded and not self._persist:
                steps.append(RecordStep("forget_layout", str(gpus[uuid]), "forget its layout for boot", uuid=uuid))
            elif self._persist and recorded != boot:
                summary = "record its layout for the next boot"
                steps.append(RecordStep("record_layout", str(gpus[uuid]), summary, uuid=uuid, boot=boot))
        for uuid in (uuid for uuid, record in observed.records.items() if record.owner == self._owner):
            # A card that merely does not answer may be any of those that are missing.
            is_gone = uuid not in gpus and not observed.snapshot.lost
            if is_gone and (self._goals or uuid in self._released):
                steps.append(RecordStep("release", uuid, "forget it, as it has left the node", uuid=uuid))
            elif uuid in gpus and uuid in self._released:
                steps.append(RecordStep("release", str(gpus[uuid]), f"release it from {self._owner}", uuid=uuid))
        return steps

    def apply(self, step: RecordStep) -> None:
        self._written.add(step.uuid)
        record = records.load(self._host)[step.uuid]
        records.update(self._host, {step.uuid: None if step.action == "release" else replace(record, boot=step.boot)})

    def restore(self, observed: Remembered) -> None:
        # Whose a GPU is has been settled by then, according to whether its layout could be restored.
        now = records.load(self._host)
        for uuid in self._written:
            before = observed.records.get(uuid)
            restored = replace(now[uuid], boot=before.boot if before else None) if uuid in now else before
            records.update(self._host, {uuid: restored})

    def view(self, observed: Remembered, steps: Sequence[RecordStep]) -> Any:
        layouts = {uuid: record.boot for uuid, record in observed.records.items()}
        layouts.update((step.uuid, step.boot) for step in steps)
        gpus = {gpu.uuid: gpu for gpu in observed.snapshot.gpus}
        return {str(gpus.get(uuid, uuid)): _shown(boot, gpus.get(uuid)) for uuid, boot in layouts.items() if boot}


def _shown(boot: StoredLayout, gpu: Gpu | None) -> str:
    names = {profile.enum: profile.name for profile in gpu.model.profiles} if gpu else {}
    instances = [f"{names.get(enum, f'profile {enum}')}@{start}" for enum, start, _ in boot.instances or ()]
    return " ".join(instances) or ("MIG on" if boot.enabled else "MIG off")
