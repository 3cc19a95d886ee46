"""A GPU as the plain data that `node_info` and `mig` return, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from .model import Gpu, GpuModel, Instance, MigDevice, Placement, Process, Profile

_PLAIN_FIELDS = ("index", "uuid", "name", "pci_address", "minor", "mig_capable", "mig_enabled", "mig_pending")


def describe(gpu: Gpu, owner: str | None = None) -> dict[str, Any]:
    return {
        **{field: getattr(gpu, field) for field in _PLAIN_FIELDS},
        "model": gpu.model.key,
        "memory_mib": gpu.model.memory_mib,
        "pci_device_id": f"0x{gpu.pci_device_id:08X}",
        "pci_subsystem_id": f"0x{gpu.pci_subsystem_id:08X}",
        "owner": owner,
        "profiles": [{**asdict(profile), "starts": list(profile.starts)} for profile in gpu.model.profiles],
        "instances": [_describe_instance(instance) for instance in gpu.instances],
        "processes": [asdict(process) for process in gpu.processes],
    }


def parse(described: Mapping[str, Any]) -> Gpu:
    """The inverse of `describe`, without the fields that only the node uses."""
    model = GpuModel(described["model"], described["memory_mib"], tuple(map(Profile.parse, described["profiles"])))
    profiles = {profile.name: profile for profile in model.profiles}
    return Gpu(
        **{field: described[field] for field in _PLAIN_FIELDS},
        model=model,
        pci_device_id=int(described["pci_device_id"], 16),
        pci_subsystem_id=int(described["pci_subsystem_id"], 16),
        instances=tuple(_parse_instance(instance, profiles) for instance in described["instances"]),
        processes=_parse_processes(described["processes"]),
    )


def _describe_instance(instance: Instance) -> dict[str, Any]:
    placement = instance.placement
    return {
        "id": instance.id,
        "placement": str(placement),
        "profile": placement.profile.name,
        "start": placement.start,
        "size": placement.profile.memory_slices,
        "devices": [
            {
                "name": device.name,
                "id": device.id,
                "uuid": device.uuid,
                "compute_slices": device.compute_slices,
                "processes": [asdict(process) for process in device.processes],
            }
            for device in instance.devices
        ],
    }


def _parse_instance(described: Mapping[str, Any], profiles: Mapping[str, Profile]) -> Instance:
    devices = tuple(
        MigDevice(each["name"], each["id"], each["compute_slices"], each["uuid"], _parse_processes(each["processes"]))
        for each in described["devices"]
    )
    return Instance(Placement(profiles[described["profile"]], described["start"]), described["id"], devices)


def _parse_processes(processes: Sequence[Mapping[str, Any]]) -> tuple[Process, ...]:
    return tuple(Process(process["pid"], process["name"]) for process in processes)
