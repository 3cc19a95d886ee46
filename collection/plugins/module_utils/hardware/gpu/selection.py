"""Which GPUs `devices` and `device_filter` mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Union

from ...core.errors import InvalidInput
from .model import Gpu, GpuSnapshot

# `all`, or a list of indices, UUIDs and PCI addresses.
Devices = Union[str, Sequence[Union[int, str]]]

PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
PCI_ID = re.compile(r"(0x[0-9a-f]{8})(?::(0x[0-9a-f]{1,8}))?")


def canonical(device: int | str) -> str:
    """One spelling for each way of naming a GPU, so that 3 equals "3" and letter case does not matter."""
    text = str(device).lower()
    address = PCI_ADDRESS.fullmatch(text)
    if address:
        return f"{int(address[1] or '0', 16):04x}:{address[2]}"
    return str(int(text)) if text.isdecimal() else text


def select(snapshot: GpuSnapshot, devices: Devices, *, must_exist: bool = True) -> list[Gpu]:
    """Return the GPUs in index order, those without MIG included."""
    wanted = None if isinstance(devices, str) else {canonical(device): device for device in devices}
    for index, reason in snapshot.lost:
        if wanted is None or str(index) in wanted:
            raise InvalidInput(reason, where=f"GPU {index}", remedy="Repair it, or leave it out of `devices`.")
    if wanted is None:
        return list(snapshot.gpus)
    known = {name: gpu for gpu in snapshot.gpus for name in (str(gpu.index), gpu.uuid.lower(), gpu.pci_address)}
    missing = [str(device) for name, device in wanted.items() if name not in known]
    if missing and must_exist:
        present = "; ".join(f"{gpu.index} ({gpu.uuid}, {gpu.pci_address})" for gpu in snapshot.gpus)
        raise InvalidInput(f"this node has no GPU {', '.join(missing)}", remedy=f"It has: {present or 'none'}.")
    chosen = {known[name].uuid for name in wanted if name in known}
    return [gpu for gpu in snapshot.gpus if gpu.uuid in chosen]


def matches_filter(gpu: Gpu, device_filter: Sequence[str]) -> bool:
    """True if any item names the GPU's PCI id, model key or driver's name, or there is none."""
    return not device_filter or any(_is_named_by(gpu, item.lower()) for item in device_filter)


def _is_named_by(gpu: Gpu, item: str) -> bool:
    pci_id = PCI_ID.fullmatch(item)
    if pci_id is None:
        return item in (gpu.model.key.lower(), gpu.name.lower())
    return int(pci_id[1], 16) == gpu.pci_device_id and (not pci_id[2] or int(pci_id[2], 16) == gpu.pci_subsystem_id)
