"""Compares a node's MLUs with `farfleet_hardware`, with the PCI bus, and with the cards on record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.declared_hardware import VARIABLE
from ...core.errors import Failure, Refused, Relayed
from ...core.host import Host
from . import facts


def compare(
    host: Host, declared: int | None, cards: Sequence[Mapping[str, Any]] | None
) -> tuple[tuple[str, ...], Failure | None]:
    """Return a sentence for each fault, and the refusal if any. `cards` saves running cnmon again."""
    if cards is None:
        described = facts.describe(host)
        if described["error"]:
            return (), Relayed(described["error"]).failure if declared else None
        cards = described["cards"]
    if declared == len(cards):
        return (), None
    on_bus, listed = facts.pci_addresses(host), [card["pci_address"] for card in cards]
    # Drivers before 5 show no addresses, so their cards are on record by index.
    gone = [
        at for at in facts.RECORD.load(host).get("found", {}) if not at.isdecimal() and at not in (*on_bus, *listed)
    ]
    faults = [f"The MLU at {address} is missing" for address in gone]
    if len(on_bus) > len(cards) and None in listed:
        faults.append(f"The PCI bus has {len(on_bus)} MLUs, but cnmon shows {len(cards)}")
    elif len(on_bus) > len(cards):
        unlisted = (address for address in on_bus if address not in listed)
        faults += [f"The MLU at {at} is missing: it is on the PCI bus, but cnmon does not list it" for at in unlisted]
    if declared is None:
        return tuple(f"{fault}." for fault in faults), None
    count = f"{declared} declared, {len(cards)} found"
    remedy = (
        f"Repair the card, or correct `{VARIABLE}.mlus`. To go on without this node,"
        " set `farfleet_under_repair` for it."
    )
    refusal = Refused(". ".join([count, *faults]), where="MLUs", remedy=remedy).failure
    return (f"MLUs: {count}.", *(f"{fault}." for fault in faults)), refusal
