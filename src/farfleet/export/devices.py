"""The devices that a card can offer, under the names by which Kubernetes and Slurm know them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from ansible_collections.farfleet.node.plugins.module_utils.concerns.scheduler_config.offer import TypeNaming
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import catalogue, names
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE, Gpu, GpuModel
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service, Task
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PoolGpu
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.devices import worth_of
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import resolve_sizes, times_on

Strategy = Literal["mixed", "single", "none"]
ANY_GPU = "nvidia.com/gpu"


@dataclass(frozen=True)
class Device:
    """One profile of a kind of card, or the whole card."""

    # As the plan spells it, and as NVIDIA's device plugin does.
    profile: str
    kind: str
    strategy: Strategy
    resource: str
    # The values that GPU Feature Discovery may give the label nvidia.com/gpu.product.
    products: tuple[str, ...]
    gres_type: str
    model: GpuModel = field(compare=False)

    def seconds(self, task: Task) -> float | None:
        """Return the task's time here, which may be a guess. None if it cannot use this device."""
        (timed,) = with_guesses([task], [PoolGpu("", 0, self.model, single_profile=self.profile)])
        times = times_on(timed, self.model)
        size = resolve_sizes(times, task.memory_gb, self.model, self.profile == WHOLE).get(self.profile)
        return None if size is None else times[size]

    def capacity(self, service: Service) -> float | None:
        """Return what one replica here adds to the service's demand. None if it cannot use this device."""
        worth = worth_of(service, self.model, self.profile)
        return worth.capacity if worth else None


# A card's devices, by the profile's name in a plan.
Card = Mapping[str, Device]


def card_found(gpu: Gpu, strategy: Strategy, slurm_types: str) -> Card:
    """For a card that its node has described. The device plugin works out profiles' names for itself."""
    total = gpu.model.memory_mib
    kinds = tuple(
        names.derived_name(each.enum, each.compute_slices, each.memory_mib, total) if total else each.name
        for each in gpu.model.profiles
    )
    return _card(gpu.model, kinds, strategy, (gpu.name,), TypeNaming.of(gpu, slurm_types))


@cache
def card_named(name: str, model: GpuModel, strategy: Strategy) -> Card:
    """For a card that is known only by a name, which may be that of a model or of one of its boards."""
    documented = catalogue.MODELS.get(model.key, model).profiles
    usual = {each.enum: each.name for each in documented}
    known = {each.name for each in catalogue.DOCUMENTED_PROFILES.get(model.key, ())}
    kinds = tuple(each.name if each.name in known else usual.get(each.enum, each.name) for each in model.profiles)
    called = catalogue.driver_names(name) or [name, f"NVIDIA {name.removeprefix('NVIDIA ')}"]
    naming = TypeNaming(catalogue.board_called(name) or model.key, documented)
    return _card(model, kinds, strategy, tuple(called), naming)


@cache
def _card(
    model: GpuModel, kinds: tuple[str, ...], strategy: Strategy, driver_names: tuple[str, ...], naming: TypeNaming
) -> Card:
    card = {WHOLE: Device(WHOLE, WHOLE, strategy, ANY_GPU, _products(driver_names), naming.whole, model)}
    for profile, kind in zip(model.profiles, kinds, strict=True) if strategy != "none" else ():
        spelt = kind.replace("+", ".")
        resource = ANY_GPU if strategy == "single" else f"nvidia.com/mig-{spelt}"
        products = _products(driver_names, f"-MIG-{spelt}" if strategy == "single" else "")
        gres_type = naming.mig(profile, profile.compute_slices)
        card[profile.name] = Device(profile.name, kind, strategy, resource, products, gres_type, model)
    return card


def _products(driver_names: Sequence[str], suffix: str = "") -> tuple[str, ...]:
    """GPU Feature Discovery drops what a label cannot hold, and joins the words with hyphens."""
    return tuple(
        sorted({"-".join(re.sub(r"[^\w. -]", "", name, flags=re.A).split()) + suffix for name in driver_names})
    )
