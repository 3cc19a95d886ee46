"""Compares a node's GPUs with `farfleet_hardware`, and with the cards that the node had before.

The driver numbers the cards that it finds. When one is gone, every later index means another card.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...core.declared_hardware import VARIABLE, DeclaredHardware
from ...core.errors import Failure, Refused
from ...core.host import Host
from . import catalogue, pci, records, slots
from .model import GpuSnapshot, LostGpu
from .selection import Selection, lost_among, unknown_names
from .slots import Slot, Slots

SET_ASIDE = "To go on without this node, set `farfleet_under_repair` for it."
BY_COUNT = (
    "Repair the node. If the change is intended,"
    f" list its present cards in `{VARIABLE}` and check each index in `devices`."
)
WITHOUT_DEAD = (
    f"Repair the card, or leave it out of `devices`. Keep it in `{VARIABLE}` for as long as the driver lists it."
)
BY_UUID = (
    f"Put the cards back. If the change is intended, list their UUIDs in `{VARIABLE}.uuids`, in the order of"
    " `nvidia-smi -L`, and check each index in `devices`."
)


@dataclass(frozen=True)
class Census:
    snapshot: GpuSnapshot
    declared: DeclaredHardware | None
    recorded: Slots | None
    # Cards on the PCI bus that the driver does not list.
    unlisted: tuple[Slot, ...]
    # The UUIDs that have an owner. They are all that is known of the cards where no slots are on record.
    owned: tuple[str, ...]

    @classmethod
    def take(cls, host: Host, snapshot: GpuSnapshot) -> Census:
        unlisted = tuple(Slot(None, address, device, None) for address, device in pci.unlisted(host, snapshot))
        return cls(snapshot, host.hardware, slots.load(host), unlisted, tuple(records.load(host)))

    def refusal(self, selections: Sequence[Selection]) -> Failure | None:
        """Say why a run that selects these GPUs must change nothing. The words do not depend on the selections."""
        by_index = any(each.indices for each in selections)
        dead = any(lost_among(self.snapshot, each.devices, each.device_filter) for each in selections)
        if self.declared and not self._is_as_declared:
            # What was declared while a card was dead may leave that card out.
            is_stopped = by_index or dead or not self._fits(self._answering)
        else:
            is_stopped = bool(self.declared and dead) or self.moves(selections) or self._lacks(selections)
        return self._refused if is_stopped else None

    def moves(self, selections: Sequence[Selection]) -> bool:
        """Whether an index in these selections may no longer mean the card that it meant."""
        indices = {index for each in selections for index in each.indices} - {card.index for card in self.snapshot.lost}
        kept = {was for was, now in self._places.items() if was == now}
        known = {*range(len(self._expected)), *self._places.values()}
        return bool(indices and self._unplaced) or bool(indices & known - kept)

    def degraded(self, selections: Sequence[Selection]) -> list[str]:
        """Return a sentence for each card that is missing or dead, and for each mismatch."""
        found = [*self._miscount(), *self._faults()]
        if not found and self.moves(selections):
            found = list(self._changes())
        lacking = (
            name for each in selections if each.must_exist for name in unknown_names(self.snapshot, each.devices)
        )
        # After a card has gone it is the last index that is lacking, which would point at the wrong card.
        found = found or [f"GPU {name} is declared, but the node has no such card" for name in dict.fromkeys(lacking)]
        return [f"{each.rstrip('.')}." for each in found]

    def to_record(self) -> Slots | None:
        """Return what the node should remember, if that is new. A change that nobody has accepted stays on record."""
        if self._unplaced or (self.declared and not self._is_as_declared):
            return None
        retired = tuple(sorted(str(card.pci_address) for card in self.unlisted if self._is_retired(card)))
        if self.recorded is None or self._is_accepted:
            latest = Slots(self._expected, retired)
        elif not self.snapshot.lost and all(self._places.get(index) == index for index in range(len(self._expected))):
            latest = Slots(self._found, retired)
        else:
            return None
        return None if latest == self.recorded else latest

    @cached_property
    def _found(self) -> tuple[Slot, ...]:
        """By index. A dead card keeps its index."""
        cards = {
            gpu.index: Slot(gpu.uuid, gpu.pci_address, gpu.pci_device_id, gpu.model.key) for gpu in self.snapshot.gpus
        }
        cards |= {
            card.index: Slot(card.uuid, card.pci_address, card.pci_device_id, None) for card in self.snapshot.lost
        }
        return tuple(cards[index] for index in sorted(cards))

    @property
    def _answering(self) -> list[int]:
        return [gpu.index for gpu in self.snapshot.gpus]

    def _unlike_declared(self, indices: Sequence[int]) -> Iterator[str]:
        gpus = {gpu.index: gpu for gpu in self.snapshot.gpus}
        for index, model in zip(indices, self.declared.gpus if self.declared else ()):
            if index in gpus and not catalogue.is_model(gpus[index], model):
                yield f"GPU {index} is declared as {model}, and is {catalogue.board_name(gpus[index])}"

    def _fits(self, indices: Sequence[int]) -> bool:
        return bool(self.declared and len(self.declared.gpus) == len(indices)) and not any(
            self._unlike_declared(indices)
        )

    @cached_property
    def _is_as_declared(self) -> bool:
        return self._fits(range(len(self._found)))

    @cached_property
    def _is_listed_by_uuid(self) -> bool:
        listed = [uuid.lower() for uuid in self.declared.uuids] if self.declared else []
        return bool(listed) and listed == [str(card.uuid).lower() for card in self._found]

    @cached_property
    def _is_accepted(self) -> bool:
        """Whether the declaration describes today's cards, and cannot have been written for the recorded ones."""
        if not self._is_as_declared:
            return False
        if self.recorded is None or self._is_listed_by_uuid:
            return True
        return len(self.recorded.gpus) != len(self._found) or not all(map(_are_alike, self.recorded.gpus, self._found))

    @cached_property
    def _expected(self) -> tuple[Slot, ...]:
        """By index, the cards that the declarations were written for."""
        if self._is_accepted:
            return self._found
        if self.recorded:
            return self.recorded.gpus
        # NVML numbers cards in the bus's order.
        on_bus = sorted((*self._found, *self.unlisted), key=lambda card: str(card.pci_address))
        return tuple(on_bus) if self.unlisted else self._found

    @cached_property
    def _places(self) -> dict[int, int]:
        """By the index that a card had, the index that it or its replacement has now."""
        old, new = self._expected, self._found
        return self._paired(
            {},
            lambda was, now: old[was].uuid is not None and old[was].uuid == new[now].uuid,
            lambda was, now: _replaces(old[was], new[now]),
            # A dead card that has left the bus is known only by its index.
            lambda was, now: was == now and None in (old[was].pci_address, new[now].pci_address),
        )

    def _paired(self, places: dict[int, int], *rules: Callable[[int, int], bool]) -> dict[int, int]:
        """Add the pairs that each rule allows among the cards that are left, surest rule first."""
        paired = dict(places)
        for rule in rules:
            for was in range(len(self._expected)):
                free = (now for now in range(len(self._found)) if was not in paired and now not in paired.values())
                if (match := next((now for now in free if rule(was, now)), None)) is not None:
                    paired[was] = match
        return paired

    @cached_property
    def _gone(self) -> dict[int, Slot]:
        """The cards for which there is no like one, in any slot."""
        there = self._paired(self._places, lambda was, now: _are_alike(self._expected[was], self._found[now]))
        return {index: card for index, card in enumerate(self._expected) if index not in there}

    @cached_property
    def _unplaced(self) -> list[str]:
        """Cards that have gone, where it is not known from which index, or whether they were replaced."""
        if self.recorded or self._is_accepted or self.unlisted:
            return []
        gone = [uuid for uuid in self.owned if uuid not in {card.uuid for card in self._found}]
        return gone if len(gone) > sum(card.uuid is None for card in self.snapshot.lost) else []

    def _is_retired(self, card: Slot) -> bool:
        had = [each.pci_address for each in self.recorded.gpus] if self.recorded and self._is_accepted else []
        return self._is_listed_by_uuid or card.pci_address in (*had, *(self.recorded.retired if self.recorded else ()))

    def _lacks(self, selections: Sequence[Selection]) -> bool:
        """Whether a selection means a card that has gone, as `all` does."""
        gone = [
            LostGpu(index, self._refused, card.uuid, card.pci_address, card.pci_device_id)
            for index, card in self._gone.items()
        ]
        snapshot = replace(self.snapshot, lost=tuple(gone))
        return any(lost_among(snapshot, each.devices, each.device_filter) for each in selections)

    def _miscount(self) -> Iterator[str]:
        if self.declared and len(self.declared.gpus) != len(self._found):
            yield f"GPUs: {len(self.declared.gpus)} declared, {len(self._found)} found"

    def _faults(self) -> Iterator[str]:
        if self.declared and len(self.declared.gpus) == len(self._found):
            yield from self._unlike_declared(range(len(self._found)))
        yield from (f"{card} is dead: {card.failure.cause}" for card in self.snapshot.lost)
        on_bus = {card.pci_address: card for card in self.unlisted if not self._is_retired(card)}
        in_slot = {card.pci_address: card for card in self._found if card.model}
        for index, card in self._gone.items():
            if on_bus.pop(card.pci_address, None):
                yield f"GPU {index} ({card}) is missing: it is on the PCI bus, but the driver does not list it"
            elif (other := in_slot.get(card.pci_address)) and not _are_alike(card, other):
                yield f"GPU {index} ({card}) is missing: its slot now holds another model, {other.model}"
            else:
                yield f"GPU {index} ({card}) is missing"
        yield from (
            f"The GPU at {at} is missing: it is on the PCI bus, but the driver does not list it" for at in on_bus
        )
        yield from (
            f"{uuid} is missing, or was replaced: the node has no record of its slot" for uuid in self._unplaced
        )

    def _changes(self) -> Iterator[str]:
        moved = [f"{was} is now {now}" for was, now in sorted(self._places.items()) if was != now]
        if moved:
            yield f"The GPUs' indices have shifted ({', '.join(moved)})"
        for index, card in enumerate(self._expected):
            if index not in self._places and index not in self._gone:
                yield f"GPU {index} ({card}) has left its slot"

    @cached_property
    def _refused(self) -> Failure:
        had, has = len(self.declared.gpus if self.declared else self._expected), len(self._found)
        # A dead card is one of those that are expected, unless there are more than that.
        working = has if has > had else len(self.snapshot.gpus)
        count = [f"{had} {'declared' if self.declared else 'expected'}, {working} found"] if had != working else []
        cause = ". ".join(each.rstrip(".") for each in (*count, *self._faults(), *self._changes()))
        if self.snapshot.lost:
            remedy = f"{self.snapshot.lost[0].failure.remedy} {WITHOUT_DEAD}"
        else:
            remedy = BY_COUNT if count or any(self._faults()) else BY_UUID
        return Refused(cause, where="GPUs", remedy=f"{remedy} {SET_ASIDE}").failure


def require(host: Host, snapshot: GpuSnapshot, selections: Sequence[Selection]) -> Census:
    census = Census.take(host, snapshot)
    if refusal := census.refusal(selections):
        raise refusal.as_error()
    return census


def _are_alike(first: Slot, second: Slot) -> bool:
    """A card that cannot be read counts as like any other that its PCI id allows."""
    if None in (first.pci_device_id, second.pci_device_id) or first.pci_device_id == second.pci_device_id:
        return True
    return first.model is not None and first.model == second.model


def _replaces(old: Slot, new: Slot) -> bool:
    return old.pci_address is not None and old.pci_address == new.pci_address and _are_alike(old, new)
