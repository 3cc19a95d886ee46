"""What a node has to offer a scheduler: MIG devices in place of their parent, and the partitions' CPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FarfleetError, NodeFault
from ...core.host import Host
from ...hardware.cpu import cpulist
from ...hardware.cpu import facts as cpu_facts
from ...hardware.cpu.cpulist import Cpus
from ...hardware.cpu.topology import cpus_near
from ...hardware.gpu import description, nvml
from ...hardware.gpu.catalogue import MODELS, board_name, first_key
from ...hardware.gpu.census import Census
from ...hardware.gpu.device_files import MIG_MINORS, device_files
from ...hardware.gpu.model import Gpu, GpuSnapshot, LostGpu, Profile
from ...hardware.gpu.selection import Devices, Selection, select
from .record import BY_BOARD


@dataclass(frozen=True)
class Device:
    """A MIG device, or a GPU with MIG off."""

    uuid: str
    # The index of the GPU that it is, or is part of.
    gpu: int
    is_mig: bool
    # Such as h100_3g.40gb.
    type: str
    files: tuple[str, ...]
    local_cpus: Cpus


@dataclass(frozen=True)
class TypeNaming:
    """Names the types of a card's devices. Jobs ask for a type by name, so it does not follow the driver's spelling."""

    card: str
    documented: tuple[Profile, ...]

    @classmethod
    def of(cls, gpu: Gpu, types: str) -> TypeNaming:
        name, model = (board_name(gpu), gpu.model.key) if types == BY_BOARD else (first_key(gpu), first_key(gpu))
        return cls(name, MODELS.get(model, gpu.model).profiles)

    @property
    def whole(self) -> str:
        return _identifier(self.card)

    def mig(self, profile: Profile, compute_slices: int) -> str:
        documented = next((each for each in self.documented if each.enum == profile.enum), profile)
        family = re.sub(r"-\d+GB$", "", self.card)
        return _identifier(f"{family} {documented.device_name(compute_slices)}")


@dataclass(frozen=True)
class Socket:
    cpus: Cpus
    cores: int


@dataclass(frozen=True)
class Offer:
    # Every device of the node, GPU by GPU.
    devices: tuple[Device, ...]
    # The indices of the GPUs that the scheduler gets.
    gpus: frozenset[int]
    sockets: tuple[Socket, ...]
    partition_cpus: Cpus
    # The UUIDs of the node's cards. A Slurm file names its node by the first.
    cards: tuple[str, ...] = ()
    # Cards that do not answer. None of them is offered.
    lost: tuple[LostGpu, ...] = ()
    # What the scheduler's file says now.
    earlier_file: str = ""

    @property
    def offered(self) -> list[Device]:
        return [device for device in self.devices if device.gpu in self.gpus]

    @classmethod
    def read(cls, host: Host, devices: Devices, types: str) -> Offer:
        snapshot, selected = nvml.observe(host), Selection(devices)
        # The file is also written at boot and in other concerns' runs, by the `devices` that are on record.
        if selected.indices and Census.take(host, snapshot).moves([selected]):
            cause = "the node's cards have changed, so an index in `devices` may mean another card"
            raise NodeFault(cause, remedy="Run `farfleet audit`, which says what has changed and how to go on.")
        files = {uuid: paths for gpu in snapshot.gpus for uuid, paths in device_files(host, gpu).items()}
        near = {gpu.uuid: cpus_near(host, gpu.pci_address) for gpu in snapshot.gpus}
        return _offer(snapshot, devices, files, near, cpu_facts.describe(host), types)

    @classmethod
    def parse(cls, node_info: Mapping[str, Any], devices: Devices) -> Offer:
        described = node_info["gpus"]
        files = {uuid: paths for gpu in described for uuid, paths in gpu["device_files"].items()}
        near = {gpu["uuid"]: cpulist.parse(gpu["local_cpus"]) for gpu in described}
        snapshot = GpuSnapshot(node_info["driver_version"], tuple(map(description.parse, described)))
        return _offer(snapshot, devices, files, near, node_info["cpus"], node_info.get("slurm_types", BY_BOARD))


def _offer(
    snapshot: GpuSnapshot,
    devices: Devices,
    files: Mapping[str, Sequence[str]],
    near: Mapping[str, Cpus],
    cpus: Mapping[str, Any],
    types: str,
) -> Offer:
    chosen = frozenset(gpu.index for gpu in select(snapshot, devices))
    found = tuple(
        Device(uuid, gpu.index, gpu.mig_enabled, kind, tuple(files.get(uuid, ())), near[gpu.uuid])
        for gpu in snapshot.gpus
        for uuid, kind in _kinds(gpu, types)
    )
    for device in found:
        if device.gpu in chosen and not device.files:
            raise FarfleetError(
                f"the driver lists no device files for {device.uuid} on GPU {device.gpu}",
                where=MIG_MINORS,
                remedy="Run farfleet on the node itself, or mount its /proc beneath FARFLEET_ROOT.",
            )
    return Offer(
        devices=found,
        gpus=chosen,
        sockets=tuple(Socket(cpulist.parse(socket["cpus"]), socket["cores"]) for socket in cpus["sockets"]),
        partition_cpus=cpulist.union(cpulist.parse(partition["cpus"]) for partition in cpus["partitions"]),
        cards=tuple(gpu.uuid for gpu in snapshot.gpus),
        lost=snapshot.lost,
    )


def _kinds(gpu: Gpu, types: str) -> Iterator[tuple[str, str]]:
    """Yield each device's UUID and type."""
    naming = TypeNaming.of(gpu, types)
    if not gpu.mig_enabled:
        yield gpu.uuid, naming.whole
    for instance in gpu.instances:
        for device in instance.devices:
            yield str(device.uuid), naming.mig(instance.placement.profile, device.compute_slices)


def _identifier(name: str) -> str:
    # Profiles come in +me and -me variants, which must stay apart.
    name = name.lower().removeprefix("nvidia ").replace("gb-", "gb no ")
    return re.sub(r"[^a-z0-9.]+", "_", name).strip("_")
