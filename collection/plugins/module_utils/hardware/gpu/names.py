"""Profile names: what a card calls its profiles, and which one a user means."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from ...core.errors import InvalidInput
from .catalogue import DOCUMENTED_PROFILES
from .model import GpuModel, Placement, Profile

NAME = re.compile(r"(?:([0-9]{1,2})c\.)?([0-9]{1,2})g\.([0-9]{1,4})gb([+-][a-z][a-z0-9.,]*)?")
SUFFIXES = {
    **dict.fromkeys((7, 8), "+me"),
    **dict.fromkeys((10, 11, 12, 17), "+gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), "+me.all"),
}


@dataclass(frozen=True)
class DeviceKind:
    """A whole instance of a profile, or a part of one such as 1c.3g.20gb."""

    profile: Profile
    compute_slices: int

    def __str__(self) -> str:
        return self.profile.device_name(self.compute_slices)


def derived_name(enum: int, compute_slices: int, memory_mib: int, total_mib: int) -> str:
    """The name that NVIDIA's Go tools work out, where the driver gives none."""
    eighths = math.ceil(8 * memory_mib / total_mib)
    gigabytes = (eighths * math.ceil(total_mib / 1024) + 4) // 8
    return f"{compute_slices}g.{gigabytes}gb{SUFFIXES.get(enum, '')}"


def spellings(model: GpuModel, profile: Profile) -> set[str]:
    """Drivers, manuals and tools round a profile's memory differently: 3g.39gb and 3g.40gb are one profile."""
    return {
        profile.name,
        derived_name(profile.enum, profile.compute_slices, profile.memory_mib, model.memory_mib),
        f"{profile.compute_slices}g.{(profile.memory_mib + 512) // 1024}gb{SUFFIXES.get(profile.enum, '')}",
        *(known.name for known in DOCUMENTED_PROFILES.get(model.key, ()) if known.enum == profile.enum),
    }


def device_sizes(profile: Profile) -> list[int]:
    """A split device has at most half of its instance, rounded up. NVML lists sizes only once the instance exists."""
    whole = profile.compute_slices
    return [size for size in (1, 2, 3, 4) if size < whole and 2 * size <= whole + 1] + [whole]


def takes_all_media(profile_name: str) -> bool:
    return profile_name.endswith("+me.all")


def needs_media(profile_name: str) -> bool:
    """On the cards that have +me.all, every profile but -me has a media engine, so it cannot be beside that."""
    return not profile_name.endswith("-me")


def shortest(name: str) -> str:
    """3c.3g.20gb is 3g.20gb."""
    return re.sub(r"^([0-9]+)c\.(?=\1g)", "", name.lower())


def parse_kind(model: GpuModel, name: str) -> DeviceKind:
    parsed = NAME.fullmatch(name.lower())
    if parsed is None:
        raise InvalidInput(f"{name!r} is not a profile name", remedy=_list_profiles(model))
    whole = parsed[0].partition("c.")[2] if parsed[1] else parsed[0]
    profile = next((each for each in model.profiles if each.name == whole), None) or next(
        (each for each in model.profiles if whole in spellings(model, each)), None
    )
    if profile is None:
        raise InvalidInput(f"{model.key} has no profile {name}", remedy=_suggest(model, parsed))
    size = int(parsed[1] or profile.compute_slices)
    if size not in device_sizes(profile):
        choices = ", ".join(map(profile.device_name, device_sizes(profile)))
        raise InvalidInput(f"{profile.name} cannot be split into {name}", remedy=f"Use one of: {choices}.")
    return DeviceKind(profile, size)


def parse_placement(model: GpuModel, text: str) -> tuple[Placement, int]:
    """Return the instance and the device's compute slices for a text such as 1c.3g.40gb@4."""
    name, _, start = text.partition("@")
    kind = parse_kind(model, name)
    if start not in map(str, kind.profile.starts):
        starts = ", ".join(map(str, kind.profile.starts))
        raise InvalidInput(f"{model.key} has no place for {text}", remedy=f"Start {kind} at one of: {starts}.")
    return Placement(kind.profile, int(start)), kind.compute_slices


def placement_of(model: GpuModel, text: str) -> Placement:
    return parse_placement(model, text)[0]


def _suggest(model: GpuModel, parsed: re.Match[str]) -> str:
    part, slices, _, suffix = parsed.groups("")
    same_size = [profile for profile in model.profiles if profile.compute_slices == int(slices)]
    alike = [profile for profile in same_size if profile.name.endswith(f"gb{suffix}")] or same_size
    names = [profile.device_name(int(part or slices)) for profile in alike]
    return f"Did you mean {' or '.join(names)}?" if names else _list_profiles(model)


def _list_profiles(model: GpuModel) -> str:
    return f"Use one of: {', '.join(profile.name for profile in model.profiles)}."
