"""Cambricon cards as values, and the modes of the device plugin that concern them."""

from __future__ import annotations

import re
from dataclasses import dataclass

DYNAMIC_SMLU = "dynamic-smlu"
# Plugin modes that need sMLU on.
SMLU_MODES = frozenset({DYNAMIC_SMLU, "smlu"})

Version = tuple[int, int, int]


def find_version(text: str) -> Version | None:
    """Return the first version in text such as `v2.0.23-ubuntu` or `Neuware Version 3.9`."""
    found = re.search(r"([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?", text)
    return (int(found[1]), int(found[2]), int(found[3] or 0)) if found else None


def version_text(version: Version) -> str:
    return ".".join(map(str, version))


def family_of(model: str) -> str:
    """Return what the device plugin calls a model in resource names, such as mlu370."""
    return model.lower() if model.upper() == "MLU270-X5K" else model.lower().partition("-")[0]


@dataclass(frozen=True)
class MluCard:
    index: int
    model: str
    memory_mib: int
    # Drivers before 5 do not show it.
    pci_address: str | None
    # full, smlu or mim; None where the driver is too old to have modes.
    mode: str | None
    processes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"MLU {self.index}"

    @property
    def identity(self) -> str:
        """Indices move when a card drops off the bus; addresses do not."""
        return self.pci_address or str(self.index)

    @property
    def smlu(self) -> bool:
        return self.mode == "smlu"


@dataclass(frozen=True)
class CnmonReport:
    driver: Version
    cards: tuple[MluCard, ...]
