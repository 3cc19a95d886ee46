"""GPUs, their profiles and their instances, as values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Profile:
    """A kind of GPU instance. `enum` identifies it on every model; `id` is what the driver's calls take."""

    name: str
    enum: int
    id: int
    compute_slices: int
    memory_slices: int
    starts: tuple[int, ...]
    max_count: int
    memory_mib: int

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Profile:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "starts": tuple(fields["starts"])})

    @property
    def is_plain(self) -> bool:
        """False for +me, -me, +gfx and the like."""
        return self.name.endswith("gb")


@dataclass(frozen=True)
class GpuModel:
    """What a kind of card offers. A card without MIG has no profiles."""

    # The manifest's key, such as H100-80GB; for a card outside the catalogue, the driver's name for it.
    key: str
    memory_mib: int
    profiles: tuple[Profile, ...]

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> GpuModel:
        """The inverse of `dataclasses.asdict`."""
        return cls(fields["key"], fields["memory_mib"], tuple(map(Profile.parse, fields["profiles"])))


@dataclass(frozen=True)
class Placement:
    profile: Profile
    start: int

    def __str__(self) -> str:
        return f"{self.profile.name}@{self.start}"

    @property
    def slices(self) -> range:
        """The memory slices that it holds."""
        return range(self.start, self.start + self.profile.memory_slices)


@dataclass(frozen=True)
class Process:
    pid: int
    name: str

    def __str__(self) -> str:
        return f"pid {self.pid} ({self.name})"


@dataclass(frozen=True)
class MigDevice:
    """A compute instance: what CUDA sees as a device."""

    # The GPU instance's profile name, or one such as 1c.3g.20gb where it is split.
    name: str
    id: int
    compute_slices: int
    uuid: str
    processes: tuple[Process, ...] = ()


@dataclass(frozen=True)
class Instance:
    """A GPU instance that stands on a card."""

    placement: Placement
    id: int
    devices: tuple[MigDevice, ...]


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    # As sysfs writes it: 0000:1b:00.0.
    pci_address: str
    # As NVML packs them: device << 16 | vendor.
    pci_device_id: int
    pci_subsystem_id: int
    minor: int
    name: str
    model: GpuModel
    mig_capable: bool
    mig_enabled: bool
    mig_pending: bool
    instances: tuple[Instance, ...] = ()
    # Processes on the whole card, while MIG is off.
    processes: tuple[Process, ...] = ()
