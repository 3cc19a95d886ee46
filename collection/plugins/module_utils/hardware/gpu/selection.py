"""Which GPUs `devices` and `device_filter` mean."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

from ...core.caller import advice
from ...core.errors import FarfleetError, NodeFault, NoPermission
from . import catalogue
from .model import Gpu, GpuSnapshot, LostGpu

# `all`, or a list of indices, UUIDs and PCI addresses.
Devices = Union[str, Sequence[Union[int, str]]]

PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
PCI_ID = re.compile(r"(0x[0-9a-f]{8})(?::(0x[0-9a-f]{1,8}))?")


@dataclass(frozen=True)
class Selection:
    devices: Devices
    device_filter: tuple[str, ...] = ()
    # False for a mig-parted file, where an index may be past the node's last GPU.
    must_exist: bool = True

    @classmethod
    def parse(cls, fields: Mapping[str, Any], *, must_exist: bool = True) -> Selection:
        given = fields.get("device_filter", [])
        listed = given if isinstance(given, list) else [given]
        # YAML reads a bare 0x233010DE as a number.
        items = tuple(f"0x{item:08X}" if isinstance(item, int) else item for item in listed)
        return cls(fields.get("devices", "all"), items, must_exist)

    @property
    def indices(self) -> list[int]:
        return [int(name) for name in map(canonical, self.devices) if name.isdecimal()]


def canonical(device: int | str) -> str:
    """One spelling for each way of naming a GPU, so that 3 equals "3" and letter case does not matter."""
    text = str(device).lower()
    address = PCI_ADDRESS.fullmatch(text)
    if address:
        return f"{int(address[1] or '0', 16):04x}:{address[2]}"
    return str(int(text)) if text.isdecimal() else text


def select(
    snapshot: GpuSnapshot, devices: Devices, *, must_exist: bool = True, device_filter: Sequence[str] = ()
) -> list[Gpu]:
    """Return the GPUs in index order, those without MIG included. Refuse a selection that may mean a lost card."""
    if lost := lost_among(snapshot, devices, device_filter):
        raise unreadable(lost)
    return answering(snapshot, devices, must_exist=must_exist, device_filter=device_filter)


def answering(
    snapshot: GpuSnapshot, devices: Devices, *, must_exist: bool = True, device_filter: Sequence[str] = ()
) -> list[Gpu]:
    """Like `select`, but it passes over lost cards."""
    wanted = None if isinstance(devices, str) else set(map(canonical, devices))
    known = {name: gpu for gpu in snapshot.gpus for name in _names(gpu)}
    if must_exist and (missing := unknown_names(snapshot, devices)):
        present = "; ".join(f"{gpu.index} ({gpu.uuid}, {gpu.pci_address})" for gpu in snapshot.gpus)
        raise NodeFault(
            f"this node has no GPU {', '.join(missing)}", remedy=f"Name only GPUs that it has: {present or 'none'}."
        )
    chosen = {gpu.uuid for name, gpu in known.items() if wanted is None or name in wanted}
    return [gpu for gpu in snapshot.gpus if gpu.uuid in chosen and matches_filter(gpu, device_filter)]


def unknown_names(snapshot: GpuSnapshot, devices: Devices) -> list[str]:
    """Return the items of `devices` that mean no card of the node, not even a lost one."""
    wanted = {} if isinstance(devices, str) else {canonical(device): device for device in devices}
    known = {name for gpu in snapshot.gpus for name in _names(gpu)}
    return [str(device) for name, device in wanted.items() if name not in known and not lost_among(snapshot, [device])]


def lost_among(snapshot: GpuSnapshot, devices: Devices, device_filter: Sequence[str] = ()) -> list[LostGpu]:
    """Return the lost cards that a selection may mean."""
    wanted = None if isinstance(devices, str) else set(map(canonical, devices))
    known = {name for gpu in snapshot.gpus for name in _names(gpu)}
    return [
        card
        for card in snapshot.lost
        if _may_be_listed(card, wanted, known) and _may_match_filter(card, device_filter, snapshot.gpus)
    ]


def unreadable(lost: Sequence[LostGpu], instead: str | None = None) -> FarfleetError:
    instead = instead or advice(playbook="list only the other GPUs in `devices`", command="name only the other GPUs")
    first, *others = lost
    cause = "; ".join([first.failure.cause, *(f"{card}: {card.failure.cause}" for card in others)])
    if first.failure.kind == NoPermission.kind:
        return NoPermission(cause, where=str(first), remedy=first.failure.remedy)
    remedy = f"{first.failure.remedy} To go on without it, {instead}."
    return NodeFault(cause, where=str(first), remedy=remedy)


def _names(gpu: Gpu | LostGpu) -> list[str]:
    return [name.lower() for name in (str(gpu.index), gpu.uuid, gpu.pci_address) if name]


def _may_be_listed(card: LostGpu, wanted: Collection[str] | None, known: Collection[str]) -> bool:
    """A UUID or an address that no other card has may be that of a card that cannot tell its own."""
    return wanted is None or any(
        name in _names(card) or not (card.pci_address if PCI_ADDRESS.fullmatch(name) else card.uuid or name.isdecimal())
        for name in wanted
        if name not in known
    )


def _may_match_filter(card: LostGpu, device_filter: Sequence[str], gpus: Sequence[Gpu]) -> bool:
    """At most a lost card's PCI id is known. It is ruled out only by items that are known to mean other models."""
    if card.pci_device_id is None or not device_filter:
        return True
    own = _models(card.pci_device_id)
    for item in map(str.lower, device_filter):
        if pci_id := PCI_ID.fullmatch(item):
            if int(pci_id[1], 16) == card.pci_device_id:
                return True
            continue
        named = catalogue.model_named(item)
        meant = {key for gpu in gpus if _is_named_by(gpu, item) for key in _models(gpu.pci_device_id)}
        meant.update([named.key] if named else [])
        if not meant or meant & own:
            return True
    return False


def _models(pci_device_id: int) -> set[str]:
    return {model.key for model in catalogue.models_with_id(pci_device_id)} or {hex(pci_device_id)}


def matches_filter(gpu: Gpu, device_filter: Sequence[str]) -> bool:
    """True if any item names the GPU's PCI id, model or board, or there is none."""
    return not device_filter or any(_is_named_by(gpu, item.lower()) for item in device_filter)


def _is_named_by(gpu: Gpu, item: str) -> bool:
    pci_id = PCI_ID.fullmatch(item)
    if pci_id is None:
        return catalogue.is_called(gpu, item)
    return int(pci_id[1], 16) == gpu.pci_device_id and (not pci_id[2] or int(pci_id[2], 16) == gpu.pci_subsystem_id)
