"""Which profiles of a model a task can use, and how long it takes on each."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.catalogue import model_named
from ...module_utils.hardware.gpu.model import WHOLE, GpuModel, Profile
from ..inputs.hardware import suggest_model
from ..inputs.manifest import Task
from ..inputs.tables import ANY_MODEL, OTHER_MODELS, model_identity
from .inputs import PoolGpu

_GB_PER_MIB = 2**20 / 1e9
_identity = lru_cache(maxsize=1024)(model_identity)
_named = lru_cache(maxsize=1024)(model_named)


def profile_memory_gb(profile: Profile) -> float:
    """Return the lesser of its real memory and the figure in its name: an H200's 1g.18gb has 17.2 GB."""
    named = re.search(r"\.(\d+)gb", profile.name)
    real = profile.memory_mib * _GB_PER_MIB
    return min(real, float(named[1])) if named else real


def card_memory_gb(model: GpuModel) -> float:
    return max(map(profile_memory_gb, model.profiles), default=model.memory_mib * _GB_PER_MIB)


def key_for(keys: Collection[str], model: GpuModel) -> str | None:
    """Return the key of a table that stands for this model. The model's own key comes before its other names."""
    for key in keys:
        if key == ANY_MODEL or _identity(key) == _identity(model.key):
            return key
    other = OTHER_MODELS if OTHER_MODELS in keys else None
    return next((key for key in keys if (named := _named(key)) and named.key == model.key), other)


def table_for(tables: Mapping[str, Mapping[str, float]], model: GpuModel) -> Mapping[str, float]:
    """Of times or throughputs by model, return this model's, by size as written."""
    key = key_for(tables, model)
    return {} if key is None else tables[key]


def times_on(task: Task, model: GpuModel) -> Mapping[str, float]:
    return table_for(task.seconds, model)


def is_fixed_on(task: Task, model: GpuModel) -> bool:
    """True if the task has a table for this model, and that is not rough."""
    return bool(times_on(task, model)) and key_for(task.seconds, model) not in task.rough_models


def size_name(profile: str) -> str:
    """Return `3g` for 3g.40gb. A profile with a suffix, such as 1g.10gb+me, has no shorter name."""
    return re.sub(r"\.\d+gb$", "", profile.lower())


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


def _profiles_for(task: Task, gpu: PoolGpu, memory_gb: float) -> dict[str, str]:
    return resolve_sizes(times_on(task, gpu.model), memory_gb, gpu.model, gpu.is_whole)


def _fits(task: Task, gpu: PoolGpu) -> bool:
    return (gpu.cores is None or task.cpus <= gpu.cores) and bool(_profiles_for(task, gpu, task.memory_gb))


def explain_misfit(task: Task, gpus: Sequence[PoolGpu]) -> InvalidInput:
    cause, remedy = _first_obstacle(task, gpus)
    return InvalidInput(f"task {task.name!r} fits nowhere: {cause}", remedy=remedy, where=task.where())


def _first_obstacle(task: Task, gpus: Sequence[PoolGpu]) -> tuple[str, str]:
    """Return a cause and remedy for the first of model, size, memory, cores and free slices that rules out all GPUs."""
    if not gpus:
        return "the pool has no GPU to plan on", "Add a GPU to the pool."
    timed = [gpu for gpu in gpus if times_on(task, gpu.model)]
    if not timed:
        return _wrong_models(task, gpus)
    if not any(_profiles_for(task, gpu, 0) for gpu in timed):
        return _wrong_sizes(task, timed[0].model)
    roomy = [gpu for gpu in timed if _profiles_for(task, gpu, task.memory_gb)]
    if not roomy:
        largest = max(card_memory_gb(gpu.model) for gpu in timed)
        if task.is_guess:
            return f"no GPU holds {task.memory_gb:g} GB, as the largest has {largest:.4g} GB", "Lower `memory_gb`."
        remedy = f"Give a time for a larger size (the largest has {largest:.4g} GB), or lower `memory_gb`."
        return f"no size that it has a time for holds {task.memory_gb:g} GB", remedy
    if not any(_fits(task, gpu) for gpu in roomy):
        most = max(gpu.cores or 0 for gpu in roomy)
        return f"it needs {task.cpus} cores, and no node that could run it has more than {most}", "Lower `cpus`."
    remedy = "Free those slices, or give a time for another size."
    return "every instance that it could use overlaps one that must stay", remedy


def _wrong_models(task: Task, gpus: Sequence[PoolGpu]) -> tuple[str, str]:
    present = list(dict.fromkeys(gpu.model.key for gpu in gpus))
    misspelt = [key for key in task.seconds if not _named(key) and _identity(key) not in map(_identity, present)]
    remedy = suggest_model(misspelt[0], present) if misspelt else "Add times for one of those."
    return f"it has times for {', '.join(task.seconds)}, and the GPUs are {', '.join(present)}", remedy


def _wrong_sizes(task: Task, model: GpuModel) -> tuple[str, str]:
    sizes = list(times_on(task, model))
    names = [each.name for each in model.profiles]
    alike = [name for name in names if name.startswith(sizes[0].partition(".")[0] + ".")]
    remedy = f"Did you mean {alike[0]}?" if alike else f"Use one of its profiles: {', '.join(names)}."
    return f"{model.key} has no {' or '.join(sizes)}", remedy


def sizes_to_try(task: Task, model: GpuModel) -> dict[str, str]:
    """Return the sizes to profile a task on. For each number of compute slices, the smallest with the memory."""
    sizes = {f"{profile.compute_slices}g" for profile in model.profiles if profile.is_plain} or {WHOLE}
    return resolve_sizes(sorted(sizes), task.memory_gb, model)


def measured_times(task: Task, model: GpuModel, by_profile: Mapping[str, float | None]) -> dict[str, float]:
    """A size on which the task failed is left out, which makes it one that the task cannot use."""
    return {size: seconds for name, size in sizes_to_try(task, model).items() if (seconds := by_profile.get(name))}
