"""The resources of `mlu_cards`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..boot.unit import BootUnit
from ..converge import AnyResource
from ..host import Host
from ..steps import Policy
from .cards import Cards
from .facts import RECORD
from .model import SMLU_MODES


def resources(options: Mapping[str, Any], host: Host, policy: Policy) -> list[AnyResource]:
    if options.get("state") == "absent":
        return [*([Cards(host, policy, None)] if RECORD.load(host) else []), BootUnit(host, "mlu_cards", needed=False)]
    unit, device_type = options.get("memory_unit_mib", 0), options.get("device_type")
    cards = Cards(host, policy, options["mode"], options.get("pool"), unit, device_type)
    return [cards, BootUnit(host, "mlu_cards", needed=cards.mode in SMLU_MODES)]


def boot_resources(host: Host) -> list[AnyResource]:
    """Cambricon does not say that sMLU survives a reboot, so it is turned on again if it did not."""
    record = RECORD.load(host)
    return [Cards(host, Policy(), record["mode"], record["pool"])] if record.get("mode") in SMLU_MODES else []
