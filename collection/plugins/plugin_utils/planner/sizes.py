"""Which profiles of a model a task can use, and how long it takes on each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.catalogue import MODELS
from ...module_utils.hardware.gpu.model import WHOLE, GpuModel, Profile
from ..inputs.manifest import ANY_MODEL, Task, model_identity
from ..inputs.schemas import suggest
from .inputs import PoolGpu

_GB_PER_MIB = 2**20 / 1e9
_identity = lru_cache(maxsize=1024)(model_identity)


def profile_memory_gb(profile: Profile) -> float:
    """The lesser of what it has and what its name says: an H200's 1g.18gb has 17.2 GB."""
    named = re.search(r"\.(\d+)gb", profile.name)
    real = profile.memory_mib * _GB_PER_MIB
    return min(real, float(named[1])) if named else real


def card_memory_gb(model: GpuModel) -> float:
    return max(map(profile_memory_gb, model.profiles), default=model.memory_mib * _GB_PER_MIB)


def times_on(task: Task, model: GpuModel) -> Mapping[str, float]:
    """Return the task's times for this model, by size as written."""
    for key, times in task.seconds.items():
        if key == ANY_MODEL or _identity(key) == _identity(model.key):
            return times
    return {}


def resolve_sizes(sizes: Iterable[str], memory_gb: float, model: GpuModel, whole: bool = False) -> dict[str, str]:
    """Return the size whose time applies, for each profile name (or `whole`) that a task can use."""
    sizes = list(sizes)
    if whole or not model.profiles:
        size = _size_for_whole_card(sizes, model)
        return {WHOLE: size} if size and memory_gb <= card_memory_gb(model) else {}
    roomy = sorted((each for each in model.profiles if memory_gb <= profile_memory_gb(each)), key=_smallest_first)
    resolved: dict[str, str] = {}
    # Later ones win, so the more exact spellings come last.
    for size in sorted(sizes, key=lambda size: (size != WHOLE, "." in size)):
        wanted = f"{max(each.compute_slices for each in model.profiles)}g" if size == WHOLE else size
        for profile in roomy:
            if profile.name.lower() == wanted or (profile.is_plain and f"{profile.compute_slices}g" == wanted):
                resolved[profile.name] = size
                break
    return resolved


def _smallest_first(profile: Profile) -> tuple[int, int]:
    return profile.memory_slices, profile.memory_mib


def _size_for_whole_card(sizes: list[str], model: GpuModel) -> str | None:
    if WHOLE in sizes:
        return WHOLE
    if model.profiles:
        sizes = list(resolve_sizes(sizes, 0, model).values())
    return max(sizes, key=lambda size: ([int(number) for number in re.findall(r"\d+", size)], size), default=None)


def misfits(tasks: Sequence[Task], gpus: Sequence[PoolGpu]) -> Iterator[InvalidInput]:
    """Yield an error for each task that none of these GPUs could run even if it were empty."""
    kinds = list({(gpu.model, gpu.is_whole, gpu.cores): gpu for gpu in gpus}.values())
    fitting = set()
    for task in tasks:
        needs = (task.memory_gb, task.cpus, *((model, *times) for model, times in task.seconds.items()))
        if needs in fitting or any(_fits(task, gpu) for gpu in kinds):
            fitting.add(needs)
        else:
            yield explain_misfit(task, kinds)


def _fits(task: Task, gpu: PoolGpu) -> bool:
    has_cores = gpu.cores is None or task.cpus <= gpu.cores
    return has_cores and bool(resolve_sizes(times_on(task, gpu.model), task.memory_gb, gpu.model, gpu.is_whole))


def explain_misfit(task: Task, gpus: Sequence[PoolGpu]) -> InvalidInput:
    """Word the first of model, size, memory, cores and free slices that rules every GPU out."""

    def error(cause: str, remedy: str) -> InvalidInput:
        return InvalidInput(f"task {task.name!r} {cause}", remedy=remedy, where=task.where())

    if not any(task.seconds.values()):
        return error("has no times", "Add `seconds`, or measure them with `farfleet profile`.")
    if not gpus:
        return error("fits nowhere: the pool has no GPU to plan on", "Add a GPU to the pool.")
    present = list(dict.fromkeys(gpu.model.key for gpu in gpus))
    timed = [gpu for gpu in gpus if times_on(task, gpu.model)]
    if not timed:
        known = set(map(_identity, [*MODELS, *present]))
        misspelt = [key for key in task.seconds if _identity(key) not in known]
        return error(
            f"fits nowhere: it has times for {', '.join(task.seconds)}, and the GPUs are {', '.join(present)}",
            suggest(misspelt[0], present) if misspelt else "Add times for one of those.",
        )
    usable = [(gpu, resolve_sizes(times_on(task, gpu.model), 0, gpu.model, gpu.is_whole)) for gpu in timed]
    if not any(profiles for _, profiles in usable):
        model = timed[0].model
        sizes = list(times_on(task, model))
        names = [each.name for each in model.profiles]
        alike = [name for name in names if name.startswith(sizes[0].partition(".")[0] + ".")]
        remedy = f"Did you mean {alike[0]}?" if alike else f"Its profiles are {', '.join(names)}."
        return error(f"fits nowhere: {model.key} has no {' or '.join(sizes)}", remedy)
    roomy = [gpu for gpu in timed if resolve_sizes(times_on(task, gpu.model), task.memory_gb, gpu.model, gpu.is_whole)]
    if not roomy:
        largest = max(card_memory_gb(gpu.model) for gpu in timed)
        return error(
            f"fits nowhere: no size that it has a time for holds {task.memory_gb:g} GB",
            f"Give a time for a larger size (the largest has {largest:.4g} GB), or lower `memory_gb`.",
        )
    if not any(_fits(task, gpu) for gpu in roomy):
        most = max(gpu.cores or 0 for gpu in roomy)
        return error(f"fits nowhere: it needs {task.cpus} cores, and no node for it has over {most}", "Lower `cpus`.")
    return error(
        "fits nowhere: every instance that it could use is ruled out by one that must stay",
        "Free those slices, or give a time for another size.",
    )
