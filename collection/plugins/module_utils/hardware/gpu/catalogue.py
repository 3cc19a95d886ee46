"""Known GPU models, for planning offline and for drivers that list no profiles while MIG is off."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from .model import GpuModel, Profile

NVIDIA_VENDOR_ID = 0x10DE


class _ProfileRow(NamedTuple):
    compute_slices: int
    # Which of a model's memory sizes the profile has, smallest first.
    tier: int
    suffix: str
    enum: int
    id: int
    memory_slices: int
    starts: tuple[int, ...]
    max_count: int


_SEVEN_BY_EIGHT = (
    _ProfileRow(1, 0, "", 0, 19, 1, (0, 1, 2, 3, 4, 5, 6), 7),
    _ProfileRow(2, 1, "", 1, 14, 2, (0, 2, 4), 3),
    _ProfileRow(3, 2, "", 2, 9, 4, (0, 4), 2),
    _ProfileRow(4, 2, "", 3, 5, 4, (0,), 1),
    _ProfileRow(7, 3, "", 4, 0, 8, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 20, 1, (0, 1, 2, 3, 4, 5, 6), 1),
    _ProfileRow(1, 1, "", 9, 15, 2, (0, 2, 4, 6), 4),
)
_FOUR_BY_FOUR = (
    _ProfileRow(1, 0, "", 0, 14, 1, (0, 1, 2, 3), 4),
    _ProfileRow(2, 1, "", 1, 5, 2, (0, 2), 2),
    _ProfileRow(4, 2, "", 3, 0, 4, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 21, 1, (0, 1, 2, 3), 1),
    _ProfileRow(2, 1, "+me", 8, 6, 2, (0, 2), 1),
)
_FOUR_BY_TWELVE = (
    _ProfileRow(1, 0, "", 0, 14, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "", 1, 5, 6, (0, 6), 2),
    _ProfileRow(4, 2, "", 3, 0, 12, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 21, 3, (0, 3, 6, 9), 1),
    _ProfileRow(1, 0, "+gfx", 10, 47, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "+gfx", 11, 35, 6, (0, 6), 2),
    _ProfileRow(4, 2, "+gfx", 12, 32, 12, (0,), 1),
    _ProfileRow(1, 0, "-me", 13, 67, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "-me", 14, 66, 6, (0, 6), 2),
    _ProfileRow(1, 0, "+me.all", 15, 65, 3, (0, 3, 6, 9), 1),
    _ProfileRow(2, 1, "+me.all", 16, 64, 6, (0, 6), 1),
)


@dataclass(frozen=True)
class _Card:
    key: str
    pci_devices: tuple[int, ...]
    rows: tuple[_ProfileRow, ...]
    named_gb: tuple[int, ...]
    memory_mib: tuple[int, ...]
    # Boards that share a PCI id may differ a little in memory, and so in their names.
    also_named_gb: tuple[int, ...] = ()

    def model(self) -> GpuModel:
        profiles = tuple(
            Profile(
                name=f"{row.compute_slices}g.{self.named_gb[row.tier]}gb{row.suffix}",
                enum=row.enum,
                id=row.id,
                compute_slices=row.compute_slices,
                memory_slices=row.memory_slices,
                starts=row.starts,
                max_count=row.max_count,
                memory_mib=self.memory_mib[row.tier],
            )
            for row in self.rows
        )
        return GpuModel(self.key, self.memory_mib[-1], profiles)


_CARDS = (
    _Card("A30", (0x20B7,), _FOUR_BY_FOUR, (6, 12, 24), (5952, 11968, 24000)),
    _Card("A100-40GB", (0x20B0, 0x20B1, 0x20F1, 0x20F6), _SEVEN_BY_EIGHT, (5, 10, 20, 40), (4864, 9984, 20096, 40320)),
    _Card(
        "A100-80GB", (0x20B2, 0x20B5, 0x20F3, 0x20F5), _SEVEN_BY_EIGHT, (10, 20, 40, 80), (9728, 19968, 40192, 80896)
    ),
    _Card(
        "H100-80GB", (0x2330, 0x2331, 0x2322, 0x2324), _SEVEN_BY_EIGHT, (10, 20, 40, 80), (9984, 20096, 40448, 81152)
    ),
    _Card("H100-94GB", (0x2321, 0x233A), _SEVEN_BY_EIGHT, (12, 24, 47, 94), (11008, 22144, 47488, 95360)),
    _Card("H200", (0x2335, 0x233B), _SEVEN_BY_EIGHT, (18, 35, 71, 141), (16384, 33280, 71424, 143360)),
    _Card("RTX-PRO-6000", (0x2BB5,), _FOUR_BY_TWELVE, (24, 48, 96), (24192, 48512, 97408)),
    # No full listing is known for these. H100-96GB borrows the 94 GB card's memory, and the others' two larger
    # sizes are multiples of their 2g, so that a task is never promised more than the card has.
    _Card("H100-96GB", (0x233D, 0x2342, 0x2329), _SEVEN_BY_EIGHT, (12, 24, 48, 96), (11008, 22144, 47488, 95360)),
    _Card("GH200", (0x2348,), _SEVEN_BY_EIGHT, (18, 36, 72, 144), (17920, 36096, 72192, 144384)),
    _Card("B200", (0x2901,), _SEVEN_BY_EIGHT, (23, 45, 90, 180), (20992, 45312, 90624, 181248)),
    _Card("GB200", (0x2941,), _SEVEN_BY_EIGHT, (23, 47, 93, 186), (22528, 46592, 93184, 186368), (24, 47, 95, 189)),
)

MODELS: dict[str, GpuModel] = {card.key: card.model() for card in _CARDS}
DOCUMENTED_PROFILES: dict[str, tuple[Profile, ...]] = {
    card.key: MODELS[card.key].profiles
    + (replace(card, named_gb=card.also_named_gb).model().profiles if card.also_named_gb else ())
    for card in _CARDS
}
MODELS_BY_PCI_ID: dict[int, GpuModel] = {
    device << 16 | NVIDIA_VENDOR_ID: MODELS[card.key] for card in _CARDS for device in card.pci_devices
}
