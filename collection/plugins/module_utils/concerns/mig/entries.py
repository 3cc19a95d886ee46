"""The entries of `gpus`, and the goal that they set for each of a node's GPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Optional

from ...core.errors import Failure, FarfleetError, InvalidInput, InvalidInputs, NodeFault, Unsupported
from ...core.json_value import JsonValue
from ...hardware.gpu import support
from ...hardware.gpu.catalogue import MODELS_BY_PCI_ID
from ...hardware.gpu.model import Gpu, GpuModel, GpuSnapshot
from ...hardware.gpu.selection import Devices, Selection, answering, lost_among, matches_filter, unreadable
from . import goals
from .goals import Goal


@dataclass(frozen=True)
class GpusEntry(JsonValue):
    where: str
    devices: Devices
    device_filter: tuple[str, ...]
    enabled: bool = True
    profiles: Optional[Mapping[str, int]] = None
    placements: Optional[Sequence[str]] = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any], where: str) -> GpusEntry:
        return cls.from_json({"where": where, **fields, "device_filter": Selection.parse(fields).device_filter})

    def goal(self, model: GpuModel) -> Goal:
        if not self.enabled:
            return goals.MODE_OFF
        if (self.profiles or self.placements) and not model.profiles:
            raise Unsupported(
                f"the driver lists no profiles for {model.key} while MIG is off, and farfleet does not know this model",
                remedy="Run once with just `enabled: true` for this GPU and then add the layout,"
                " or upgrade the driver.",
            )
        if self.profiles is not None:
            return goals.of_profiles(model, self.profiles)
        return goals.MODE_ON if self.placements is None else goals.of_placement_names(model, self.placements)


def parse_entries(gpus: Sequence[Mapping[str, Any]]) -> list[GpusEntry]:
    return [GpusEntry.parse(fields, f"gpus[{position}]") for position, fields in enumerate(gpus)]


def assign(
    entries: Sequence[GpusEntry], snapshot: GpuSnapshot, *, as_mig_parted: bool = False
) -> list[tuple[Gpu, GpusEntry]]:
    """Pair each selected MIG-capable GPU that answers with its entry.

    In a mig-parted file the last entry that matches wins, and an index may be past the node's last GPU.
    """
    chosen: dict[str, GpusEntry] = {}
    for entry in entries:
        try:
            selected = answering(
                snapshot, entry.devices, must_exist=not as_mig_parted, device_filter=entry.device_filter
            )
        except InvalidInput as error:
            raise located(error, entry.where, error.where) from error
        for gpu in selected:
            if gpu.uuid in chosen and not as_mig_parted:
                raise claimed_twice(str(gpu), entry.where, chosen[gpu.uuid].where)
            if gpu.mig_capable:
                chosen[gpu.uuid] = entry
            elif entry.enabled and entry.devices != "all":
                raise _mig_withheld(gpu, entry) or without_mig(str(gpu), gpu.model, entry.where)
    return [(gpu, chosen[gpu.uuid]) for gpu in snapshot.gpus if gpu.uuid in chosen]


def out_of_reach(entries: Sequence[GpusEntry], snapshot: GpuSnapshot) -> Failure | None:
    """Name the lost cards that the entries may select."""
    wheres = {
        card: entry.where for entry in entries for card in lost_among(snapshot, entry.devices, entry.device_filter)
    }
    if not wheres:
        return None
    error = unreadable(list(wheres))
    return located(error, next(iter(wheres.values())), error.where).failure


def skipped(entries: Sequence[GpusEntry], snapshot: GpuSnapshot) -> list[str]:
    """Name the cards that `devices: all` passes over, although their model has MIG."""
    return [
        str(error)
        for entry in entries
        if entry.enabled and entry.devices == "all"
        for gpu in snapshot.gpus
        if matches_filter(replace(gpu, model=MODELS_BY_PCI_ID.get(gpu.pci_device_id, gpu.model)), entry.device_filter)
        and (error := _mig_withheld(gpu, entry))
    ]


def _mig_withheld(gpu: Gpu, entry: GpusEntry) -> InvalidInput | None:
    if gpu.mig_capable or gpu.pci_device_id not in MODELS_BY_PCI_ID:
        return None
    cause = f"the driver offers no MIG on {gpu} ({gpu.name}), although that model supports MIG"
    return NodeFault(cause, where=entry.where, remedy=support.remedy(gpu))


def goals_for(assigned: Sequence[tuple[Gpu, GpusEntry]]) -> dict[str, Goal]:
    """Report each faulty entry once for each model."""
    found: dict[str, Goal] = {}
    errors: dict[tuple[str, str], FarfleetError] = {}
    for gpu, entry in assigned:
        try:
            found[gpu.uuid] = entry.goal(gpu.model)
        except FarfleetError as error:
            errors.setdefault((entry.where, gpu.model.key), located(error, entry.where, str(gpu)))
    if errors:
        first, *others = errors.values()
        raise InvalidInputs([first, *others]) if others else first
    return found


def located(error: FarfleetError, *places: str) -> FarfleetError:
    return type(error)(error.cause, where=": ".join(filter(None, places)), remedy=error.remedy)


def claimed_twice(gpu: str, where: str, other: str) -> InvalidInput:
    return InvalidInput(
        f"{gpu} is claimed twice, here and by {other}", where=where, remedy="Leave it in only one of them."
    )


def without_mig(gpu: str, model: GpuModel, where: str) -> InvalidInput:
    return InvalidInput(
        f"{gpu} ({model.key}) does not support MIG",
        where=where,
        remedy="Leave it out, or use `devices: all`, which skips such cards.",
    )
