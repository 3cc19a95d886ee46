"""The resources of `mlu_cards`."""

from __future__ import annotations

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Policy
from ...system.boot_unit import BootUnit
from .cards import Cards
from .facts import RECORD
from .model import SMLU_MODES


def resources(request: Request, host: Host) -> list[AnyResource]:
    options, policy = request.options, request.policy
    if options.get("state") == "absent":
        return [*([Cards(host, policy, None)] if RECORD.load(host) else []), BootUnit(host, "mlu", needed=False)]
    unit, device_type = options.get("memory_unit_mib", 0), options.get("device_type")
    cards = Cards(host, policy, options["mode"], options.get("pool"), unit, device_type)
    return [cards, BootUnit(host, "mlu", needed=cards.mode in SMLU_MODES)]


def boot_resources(host: Host) -> list[AnyResource]:
    """Cambricon does not say that sMLU survives a reboot, so it is turned on again if it did not."""
    record = RECORD.load(host)
    return [Cards(host, Policy(), record["mode"], record["pool"])] if record.get("mode") in SMLU_MODES else []
