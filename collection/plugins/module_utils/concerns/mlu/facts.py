"""A node's Cambricon cards, driver and toolkit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.errors import FarfleetError
from ...core.host import Host
from ...core.store import StateFile
from . import cnmon
from .model import SMLU_MODES, MluCard, Version, family_of, find_version, version_text

PCI_DEVICES = "/sys/bus/pci/devices"
VENDOR = "0xcabc"
ACCELERATOR_CLASS = "0x12"
TOOLKIT_FILE = "/usr/local/neuware/version.txt"

# Holds the declared `mode` and `pool`, and under `found` whether each card had sMLU on before farfleet changed it.
RECORD = StateFile("mlu")


def describe(host: Host) -> dict[str, Any]:
    """`mode` is the declared plugin mode, given only while the cards agree with it. A failing cnmon is an `error`."""
    addresses = pci_addresses(host)
    facts: dict[str, Any] = {"cards": [], "pci_addresses": addresses}
    facts |= dict.fromkeys(("model", "family", "mode", "pool", "driver_version", "cntoolkit_version", "error"))
    if not (addresses or host.has_program("cnmon")):
        return facts
    try:
        report, record = cnmon.read(host), RECORD.load(host)
    except FarfleetError as error:
        return {**facts, "error": str(error)}
    toolkit = toolkit_version(host)
    agreed = all(card.smlu == (record.get("mode") in SMLU_MODES) for card in report.cards)
    return {
        **facts,
        **summary(report.cards),
        "mode": record.get("mode") if agreed else None,
        "pool": record.get("pool"),
        "driver_version": version_text(report.driver),
        "cntoolkit_version": version_text(toolkit) if toolkit else None,
    }


def summary(cards: Sequence[MluCard]) -> dict[str, Any]:
    models, families = {card.model for card in cards}, {family_of(card.model) for card in cards}
    return {
        "model": models.pop() if len(models) == 1 else None,
        "family": families.pop() if len(families) == 1 else None,
        "cards": [
            {
                "index": card.index,
                "model": card.model,
                "pci_address": card.pci_address,
                "memory_mib": card.memory_mib,
                "smlu": card.smlu,
            }
            for card in cards
        ],
    }


def pci_addresses(host: Host) -> list[str]:
    """Return the physical cards on the bus, whether or not a driver has them."""
    return [
        vendor.parent.name
        for vendor in sorted(host.path(PCI_DEVICES).glob("*/vendor"))
        if vendor.read_text().strip() == VENDOR
        and vendor.with_name("class").read_text().startswith(ACCELERATOR_CLASS)
        and not vendor.with_name("physfn").exists()
    ]


def toolkit_version(host: Host) -> Version | None:
    return find_version(host.read(TOOLKIT_FILE) or "")
