"""Layouts as text, for setting and reading a card without NVML.

`3g.40gb@4` is a GPU instance with one compute instance that fills it, `3g.40gb@4:2c,1c` a split one,
and `3g.40gb@4:` one without any.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from . import driver
from .codes import Refusal
from .models import COMPUTE_ENUMS, profiles
from .state import Gpu, GpuInstance, State

ENTRY = r"(?P<name>[^@]+)@(?P<start>\d+)(?::(?P<split>(?:[12347]c(?:,[12347]c)*)?))?"


def describe(gpu: Gpu, instance: GpuInstance) -> str:
    computes = sorted(instance["computes"], key=lambda compute: compute["start"])
    sizes = [driver.compute_profile(gpu, instance, compute["profile"]).slices for compute in computes]
    if sizes == [driver.profile_of(gpu, instance).shape.slices]:
        return driver.placement_name(gpu, instance)
    return f"{driver.placement_name(gpu, instance)}:{','.join(f'{size}c' for size in sizes)}"


def build(state: State, gpu: Gpu, layout: Iterable[str]) -> None:
    """Turn MIG on and make these instances, under the driver's rules. Those already there stay."""
    offered = profiles(gpu["model"]).values()
    if not offered:
        raise ValueError(f"GPU {gpu['index']} ({gpu['model']}) has no MIG")
    named = {name: profile for profile in offered for name in (profile.name, driver.spelling(gpu, profile))}
    wanted = list(layout)
    gpu["mode"] = gpu["pending"] = 1
    gpu["instances"] = [instance for instance in gpu["instances"] if describe(gpu, instance) in wanted]
    for instance in gpu["instances"]:
        wanted.remove(describe(gpu, instance))
    for entry in wanted:
        parts = re.fullmatch(ENTRY, entry)
        if not parts or parts["name"] not in named:
            raise ValueError(f"{entry!r} is not PROFILE@START with a profile of the {gpu['model']}: {', '.join(named)}")
        profile = named[parts["name"]]
        if parts["split"] is None:
            sizes = [max(profile.compute_profiles.values(), key=lambda part: part.multiprocessors).id]
        else:
            slices = sorted(map(int, re.findall(r"\d", parts["split"])), reverse=True)
            sizes = [COMPUTE_ENUMS[size] for size in slices]
        try:
            instance = driver.create_instance(state, gpu, profile.shape.id, (int(parts["start"]), profile.shape.span))
            for size in sizes:
                driver.create_compute(state, gpu, instance, size, None)
        except Refusal as refusal:
            raise ValueError(f"GPU {gpu['index']} ({gpu['model']}) cannot take {entry}: {refusal}") from None
