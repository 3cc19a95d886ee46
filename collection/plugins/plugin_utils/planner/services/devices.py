"""The kinds of device that a pool can offer, and what each is worth to a service."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....module_utils.core.errors import InvalidInput
from ....module_utils.hardware.gpu import catalogue, names
from ....module_utils.hardware.gpu.model import WHOLE, GpuModel, Profile
from ...inputs.hardware import suggest_model
from ...inputs.manifest import Service
from ..gpu_list import AMPLE_MEMORY_MIB
from ..inputs import PoolGpu
from ..sizes import card_memory_gb, profile_memory_gb, resolve_sizes, table_for


class Device(NamedTuple):
    """A profile, or `whole`, on a model. Any two devices of one kind serve a replica equally well."""

    model: str
    profile: str
    # Its GPU can offer nothing else, so it stands in for a smaller size.
    is_only_choice: bool = False


class Worth(NamedTuple):
    """What one replica on a device adds to a service's demand, and the size as the manifest wrote it."""

    capacity: float
    size: str


def only_choice(gpu: PoolGpu) -> str | None:
    return WHOLE if gpu.is_whole else gpu.single_profile


def device_of(gpu: PoolGpu, profile: str) -> Device:
    return Device(gpu.model.key, profile, profile == only_choice(gpu))


def worths(service: Service, gpus: Iterable[PoolGpu]) -> dict[Device, Worth]:
    """Return the devices of these GPUs that the service can use."""
    return {
        device_of(gpu, profile): worth
        for gpu in gpus
        for profile, worth in _worths_on(service, gpu.model, only_choice(gpu)).items()
    }


def model_in_plan(key: str, planned: Collection[str]) -> GpuModel:
    """Return the catalogue's model with its profiles spelt as a stored plan has them, and any that it lacks."""
    model = catalogue.model_named(key) or GpuModel(key, AMPLE_MEMORY_MIB, ())
    profiles = {each.enum: each for each in model.profiles}
    for name in sorted(set(planned).difference(each.name for each in model.profiles)):
        if same := next((each for each in model.profiles if name in names.spellings(model, each)), None):
            profiles[same.enum] = replace(same, name=name)
        elif not model.profiles and (parts := names.NAME.fullmatch(name)):
            slices, enum = int(parts[2]), len(profiles)
            profiles[enum] = Profile(name, enum, enum, slices, slices, (), 1, int(parts[3]) * 1024)
    return replace(model, profiles=tuple(profiles.values()))


def worth_of(service: Service, model: GpuModel, profile: str) -> Worth | None:
    """For a replica that a plan has placed. It may stand in for a smaller size, as its GPU's strategy is not known."""
    return _worths_on(service, model, profile).get(profile)


def distinct(gpus: Iterable[PoolGpu]) -> list[PoolGpu]:
    """Return one of each set of GPUs that offer the same devices."""
    return list({(gpu.model.key, only_choice(gpu)): gpu for gpu in gpus}.values())


def misfits(services: Sequence[Service], gpus: Sequence[PoolGpu]) -> Iterator[InvalidInput]:
    """Yield an error for each service that none of these GPUs could serve, even if it were empty."""
    kinds = distinct(gpus)
    for service in services:
        if not worths(service, kinds):
            cause, remedy = _obstacle(service, kinds)
            yield InvalidInput(f"service {service.name!r} fits nowhere: {cause}", remedy=remedy, where=service.where())


def _worths_on(service: Service, model: GpuModel, only: str | None) -> dict[str, Worth]:
    capacities = _by_size(service, model)
    if not service.size and not service.throughput:
        profile = _smallest_with(service.memory_gb, model, only)
        return {profile: Worth(1.0, "")} if profile else {}
    sliced = [size for size in capacities if size != WHOLE]
    sizes = resolve_sizes(sliced, service.memory_gb, model) if model.profiles else {}
    # A profile's full name is what a pod asks for, so nothing stands in for it.
    if only == WHOLE and (bare := [size for size in sizes.values() if "." not in size]):
        sizes[WHOLE] = max(bare, key=lambda size: int(size[:-1]))
    if WHOLE in capacities and service.memory_gb <= card_memory_gb(model):
        sizes[WHOLE] = WHOLE
    return {name: Worth(capacities[size], size) for name, size in sizes.items() if only in (None, name)}


def _by_size(service: Service, model: GpuModel) -> Mapping[str, float]:
    return {service.size: 1.0} if service.size else table_for(service.throughput, model)


def _smallest_with(memory_gb: float, model: GpuModel, only: str | None) -> str | None:
    if only == WHOLE:
        return WHOLE if memory_gb <= card_memory_gb(model) else None
    allowed = (each for each in model.profiles if (each.name == only if only else each.is_plain))
    roomy = [each for each in allowed if memory_gb <= profile_memory_gb(each)]
    return min(roomy, key=lambda each: (each.memory_slices, each.compute_slices)).name if roomy else None


def _obstacle(service: Service, gpus: Sequence[PoolGpu]) -> tuple[str, str]:
    """Return a cause and remedy for the first of model, size, memory and strategy that rules out all GPUs."""
    if not gpus:
        return "the pool has no GPU to plan on", "Add a GPU to the pool."
    present = list(dict.fromkeys(gpu.model.key for gpu in gpus))
    models = [gpu.model for gpu in gpus if not service.throughput or _by_size(service, gpu.model)]
    if not models:
        cause = f"it has throughputs for {', '.join(service.throughput)}, and the GPUs are {', '.join(present)}"
        return cause, suggest_model(next(iter(service.throughput)), present)
    if any(_worths_on(service, model, None) for model in models if model.profiles):
        allowed = ", ".join(sorted({str(only_choice(gpu)) for gpu in gpus if gpu.model in models}))
        cause = f"the device plugin's strategy leaves its GPUs only {allowed}"
        return cause, "Ask for that size, or use the `mixed` strategy."
    sizes = list(_by_size(service, models[0]))
    if sizes and WHOLE not in sizes and not any(each.profiles and resolve_sizes(sizes, 0, each) for each in models):
        remedy = f"Use one of: {', '.join([*(each.name for each in models[0].profiles), WHOLE])}."
        return f"{models[0].key} has no {' or '.join(sizes)}", remedy
    largest = max(map(card_memory_gb, models))
    cause = f"no {'size that it asks for' if sizes else 'size'} has {service.memory_gb:g} GB"
    larger = "ask for a larger size, or " if service.memory_gb <= largest else ""
    return cause, f"The largest has {largest:.4g} GB; {larger}lower `memory_gb`."
