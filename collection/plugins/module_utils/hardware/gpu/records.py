"""What a node remembers about each GPU, by UUID: its owner, what farfleet found on it, and what it boots into."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...core.errors import Unsupported
from ...core.host import Host
from ...core.shapes import Nullable, require_shape
from ...core.store import StateFile
from .model import Gpu, InstanceShape, Placement

FILE = StateFile("gpus")
MIG_OWNER = "mig"
LAYOUT_SHAPE = {"enabled": bool, "instances": Nullable([(int, int, [int])])}
RECORD_SHAPE = {"owner": str, "found": LAYOUT_SHAPE, "boot": Nullable(LAYOUT_SHAPE), "held": bool}


def workload_owner(name: str) -> str:
    return f"workload:{name}"


@dataclass(frozen=True)
class StoredLayout:
    """A GPU's MIG mode and instances. Profiles are stored by enum, because a new driver may rename them."""

    enabled: bool
    # Each instance's profile enum, start and device sizes; None where only the mode is kept.
    instances: tuple[tuple[int, int, tuple[int, ...]], ...] | None

    @classmethod
    def of(cls, gpu: Gpu) -> StoredLayout:
        return cls(gpu.mig_enabled, tuple((*each.placement.identity, each.shape.sizes) for each in gpu.instances))

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> StoredLayout:
        stored = fields["instances"]
        instances = None if stored is None else tuple((enum, start, tuple(sizes)) for enum, start, sizes in stored)
        return cls(fields["enabled"], instances)

    def shapes(self, gpu: Gpu) -> tuple[InstanceShape, ...] | None:
        if self.instances is None:
            return None
        profiles = {profile.enum: profile for profile in gpu.model.profiles}
        if any(enum not in profiles for enum, _, _ in self.instances):
            raise Unsupported(
                "the driver does not list a profile of the recorded layout",
                where=str(gpu),
                remedy="Install the driver that the layout was made with, or a later one.",
            )
        return tuple(InstanceShape(Placement(profiles[enum], start), sizes) for enum, start, sizes in self.instances)


@dataclass(frozen=True)
class GpuRecord:
    owner: str
    # What `state: absent` puts back. A takeover keeps it.
    found: StoredLayout
    # The last verified layout.
    boot: StoredLayout | None = None
    # Set while the owner's batch runs: no other owner may take the GPU, and boot leaves it alone.
    held: bool = False

    @property
    def may_be_borrowed(self) -> bool:
        """`farfleet run` and profiling record no boot layout. Any other workload does, once it has converged."""
        return self.owner != MIG_OWNER and self.boot is None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> GpuRecord:
        boot = fields["boot"] and StoredLayout.parse(fields["boot"])
        return cls(fields["owner"], StoredLayout.parse(fields["found"]), boot, fields["held"])


def load(host: Host) -> dict[str, GpuRecord]:
    """Never remembered, because a running batch changes the records while a read-only Host watches it."""
    return host.reading(read_records)


def read_records(host: Host) -> dict[str, GpuRecord]:
    document = FILE.load(host)
    with FILE.parsing("a GPU's record", "Restore the file from a backup, or move it aside and run again."):
        require_shape(document or {"gpus": {}}, {"gpus": {str: RECORD_SHAPE}})
        return {uuid: GpuRecord.parse(fields) for uuid, fields in document.get("gpus", {}).items()}


def update(host: Host, changes: Mapping[str, GpuRecord | None]) -> None:
    """Store or, for None, forget some GPUs' records. The caller holds the node's lock."""
    after = {uuid: record for uuid, record in {**load(host), **changes}.items() if record is not None}
    FILE.save(host, {"gpus": {uuid: asdict(record) for uuid, record in after.items()}} if after else {})


def owners(host: Host) -> dict[str, str]:
    return {uuid: record.owner for uuid, record in load(host).items()}


def set_held(host: Host, owner: str, uuids: Collection[str], *, held: bool) -> None:
    """Mark those of `uuids` that are `owner`'s. The caller holds the node's lock."""
    own = {uuid: record for uuid, record in load(host).items() if uuid in uuids and record.owner == owner}
    update(host, {uuid: replace(record, held=held) for uuid, record in own.items()})
