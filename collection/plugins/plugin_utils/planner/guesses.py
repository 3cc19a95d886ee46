"""Times for a task that has none, only one figure, or a rough table.

The figure is taken as the time on the smallest instance that holds the task. A quarter of the work is taken to be
serial, and the rest to divide among compute slices, which is close to the median of the Rodinia kernels on an A100.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import median

from ...module_utils.hardware.gpu.model import WHOLE, GpuModel
from ..inputs.manifest import Task
from .inputs import PoolGpu
from .sizes import is_fixed_on, resolve_sizes, size_name, times_on

SERIAL_PART = 0.25
# For a task with no figure, where no other task has a time either.
DEFAULT_SECONDS = 600.0


def with_guesses(tasks: Sequence[Task], gpus: Iterable[PoolGpu]) -> list[Task]:
    """A task keeps its times by size. A rough table gets the other sizes, and a figure the other models."""
    if all(task.has_fixed_times for task in tasks):
        return list(tasks)
    required: dict[GpuModel, frozenset[str]] = {}
    for gpu in gpus:
        required[gpu.model] = required.get(gpu.model, frozenset()).union(filter(None, [gpu.single_profile]))
    typical = median([seconds for task in tasks if (seconds := figure_of(task))] or [DEFAULT_SECONDS])

    def guessed(task: Task) -> Task:
        tables, is_guess = {}, task.is_guess
        for model in (each for each in required if not is_fixed_on(task, each)):
            written = times_on(task, model)
            if written or task.rough_seconds or not task.is_timed:
                table = guess(task, model, task.rough_seconds or typical, required[model])
                real = {size_name(name): written[size] for name, size in resolve_sizes(written, 0, model).items()}
                tables[model.key] = {**anchored(table, real), **written}
                is_guess |= not written or not real.keys() >= {*resolve_sizes(table, task.memory_gb, model).values()}
        if not tables:
            return task
        fixed = {key: times for key, times in task.seconds.items() if key not in task.rough_models}
        return replace(task, seconds={**fixed, **tables}, rough_models=(), is_guess=is_guess)

    return [task if task.has_fixed_times else guessed(task) for task in tasks]


def anchored(table: Mapping[str, float], real: Mapping[str, float]) -> Mapping[str, float]:
    """Return the table with the real times in it. Each other size moves by the same factor as the nearest real one."""
    if not (known := sorted(real.keys() & table.keys())):
        return table
    nearest = {size: min(known, key=lambda each: abs(_slices(each) - _slices(size))) for size in table}
    return {size: round(table[size] * real[near] / table[near], 6) for size, near in nearest.items()}


def _slices(size: str) -> int:
    return 0 if size == WHOLE else int(size.partition("g")[0])


def figure_of(task: Task) -> float | None:
    """Return the task's length as one figure: the one that it gives, or else its longest time."""
    return task.rough_seconds or max((max(times.values()) for times in task.seconds.values() if times), default=None)


def guess(task: Task, model: GpuModel, seconds: float, also: frozenset[str] = frozenset()) -> dict[str, float]:
    """Return a time for each size of the model, and for the profiles in `also`."""
    return {size: round(seconds * part, 6) for size, part in _parts(model, task.memory_gb, also).items()}


@lru_cache(maxsize=1024)
def _parts(model: GpuModel, memory_gb: float, also: frozenset[str]) -> Mapping[str, float]:
    """Return each size's time, as a multiple of that on the smallest size with the memory."""
    slices = {f"{each.compute_slices}g": each.compute_slices for each in model.profiles if each.is_plain}
    slices |= {each.name.lower(): each.compute_slices for each in model.profiles if each.name in also}
    parts = {size: SERIAL_PART + (1 - SERIAL_PART) / count for size, count in slices.items()} or {WHOLE: 1.0}
    smallest = max((parts[size] for size in resolve_sizes(parts, memory_gb, model).values()), default=1.0)
    return {size: part / smallest for size, part in parts.items()}
