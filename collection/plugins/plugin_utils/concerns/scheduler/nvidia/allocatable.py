"""Compares a Node's allocatable resources with those that its device plugin should make of its GPUs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from .....module_utils.concerns.mig.strategy import unserved
from .....module_utils.core.errors import Refused
from ....kubernetes.client import Object
from ....kubernetes.nodes import count_of
from .cards import Card
from .comparison import Comparison
from .plugin_settings import PREFIX, STRATEGIES, PluginSettings, Sharing

WHOLE = f"{PREFIX}gpu"
SHARED = ".shared"
GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")
MEMORY = re.compile(r"\d+(?=gb)")
CHANGE_STRATEGY = "Change the plugin's strategy, which is `mig.strategy` for the GPU Operator, or the declaration."

Resources = Mapping[str, int]


def offered(node: Object, kind: str = "allocatable") -> Resources:
    """A resource that the plugin no longer has stays in the list, with a count of 0."""
    listed = node.get("status", {}).get(kind, {})
    return {name: count for name in listed if GPU_RESOURCE.fullmatch(name) and (count := count_of(listed[name]))}


def has_offered(node: Object) -> bool:
    return any(map(GPU_RESOURCE.fullmatch, node.get("status", {}).get("capacity", ())))


def refusal(cards: Sequence[Card], settings: PluginSettings, declared: str | None) -> Refused | None:
    """Say why this plugin would never offer the cards as declared."""
    cards, real = _seen(cards, settings), settings.strategy
    if error := unserved(_layout(cards), real):
        return Refused(f"its device plugin has the MIG strategy `{real}`, and {error.cause}", remedy=CHANGE_STRATEGY)
    if real and declared and _devices(cards, real) != _devices(cards, declared):
        return Refused(
            f"its device plugin has the MIG strategy `{real}`, not the declared `{declared}`, so it offers"
            f" {_listed(_devices(cards, real))} instead of {_listed(_devices(cards, declared))}",
            remedy=CHANGE_STRATEGY,
        )
    if settings.sharing and settings.sharing.uses_mps and any(card.devices for card in cards):
        remedy = f"Use time-slicing or no sharing in {settings.file}."
        return Refused("its device plugin shares GPUs by MPS, which it refuses for MIG devices", remedy=remedy)
    return None


def compare(cards: Sequence[Card], node: Object, settings: PluginSettings, declared: str | None) -> Comparison:
    found = offered(node)
    if error := refusal(cards, settings, declared):
        return Comparison(f"{error.cause}; found {_listed(found)}", error.remedy)
    cards = _seen(cards, settings)
    known = settings.strategy or declared
    # Unless it is known, any strategy will do that offers the MIG devices.
    strategies = [known] if known else [each for each in reversed(STRATEGIES) if not unserved(_layout(cards), each)]
    if not strategies:
        return Comparison("no strategy of NVIDIA's device plugin can serve its layout", "Use whole instances.")
    unshared = [_as_named_in(found, _devices(cards, strategy)) for strategy in strategies]
    expected = [_shared(each, settings.sharing) for each in unshared]
    unread = f"{settings.file} cannot be read: {settings.file_fault}" if settings.file_fault else None
    if found in expected:
        return Comparison()
    mismatch = f"expected {' or '.join(dict.fromkeys(map(_listed, expected)))}, found {_listed(found)}"
    # Capacity counts unhealthy devices too, and for five minutes keeps those that are gone.
    capacity = offered(node, "capacity").items()
    if found and any(each.items() <= capacity and found.keys() <= each.keys() for each in expected):
        # A restart would only make it forget the fault.
        remedy = "Look for Xid errors in the plugin's log and in `dmesg`."
        return Comparison(f"its device plugin marks some devices as unhealthy: {mismatch}", remedy)
    is_shared = any(_is_multiple(found, each) for each in unshared)
    if is_shared and (settings.sharing is None or (not settings.file and any(SHARED in name for name in found))):
        why = unread or "the device plugin's settings were not found"
        return Comparison(
            doubts=(f"it offers {_listed(found)}, which is right only if the device plugin shares its GPUs; {why}",)
        )
    if is_shared and settings.file:
        # Running pods would keep whole devices that are then offered again as replicas.
        remedy = (
            f"If {settings.file} was edited, drain the node and restart the plugin, which reads it only at its start."
            " If the plugin shares GPUs in a way of its own, as HAMi's does, set `verify_devices: false`."
        )
        return Comparison(mismatch, remedy)
    remedy = "Read the device plugin's log." + (f" {unread}." if unread else "")
    return Comparison(mismatch, remedy, restart_may_help=True)


def _seen(cards: Sequence[Card], settings: PluginSettings) -> Sequence[Card]:
    visible = settings.visible
    return cards if visible is None else [card for card in cards if visible & {str(card.index), card.uuid}]


def _layout(cards: Sequence[Card]) -> dict[str, list[str] | None]:
    return {
        f"GPU {card.index}": None if card.devices is None else [f"{each.name} ({card.model})" for each in card.devices]
        for card in cards
    }


def _devices(cards: Sequence[Card], strategy: str) -> Resources:
    names: Counter[str] = Counter()
    for card in cards:
        if card.devices is None or strategy == "none":
            names[WHOLE] += 1
        else:
            own = (f"{PREFIX}mig-{device.name.replace('+', '.')}" for device in card.devices)
            names.update(own if strategy == "mixed" else [WHOLE] * len(card.devices))
    return dict(names)


def _as_named_in(found: Resources, expected: Resources) -> Resources:
    """The plugin works a profile's name out from the card's memory, and may round it otherwise than the driver."""
    others = [name for each in found if (name := each.removesuffix(SHARED)) not in expected]
    renamed: Counter[str] = Counter()
    for name, count in expected.items():
        is_found = name in found or name + SHARED in found
        renamed[name if is_found else next((each for each in others if _is_rounded(name, each)), name)] += count
    return dict(renamed)


def _is_rounded(name: str, other: str) -> bool:
    if MEMORY.sub("", name) != MEMORY.sub("", other):
        return False
    smaller, larger = sorted(int(MEMORY.findall(each)[0]) for each in (name, other))
    return larger - smaller <= max(1, larger // 16)


def _shared(devices: Resources, sharing: Sharing | None) -> Resources:
    replicas, suffix = (sharing.replicas, SHARED if sharing.renames else "") if sharing else ({}, "")
    return {
        name + (suffix if name in replicas else ""): count * replicas.get(name, 1) for name, count in devices.items()
    }


def _is_multiple(found: Resources, devices: Resources) -> bool:
    plain = {name.removesuffix(SHARED): count for name, count in found.items()}
    return len(plain) == len(found) and plain.keys() == devices.keys() and not any(plain[n] % devices[n] for n in plain)


def _listed(resources: Resources) -> str:
    return " and ".join(f"{name}: {count}" for name, count in sorted(resources.items())) or "none"
