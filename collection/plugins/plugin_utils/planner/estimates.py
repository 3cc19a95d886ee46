"""Spells out the tasks' times for a node's runner, by the rules that the planner goes by."""

from collections.abc import Iterable, Sequence

from ...module_utils.concerns.reconcile.plans.estimates import Estimate, Estimates, Size
from ...module_utils.hardware.gpu.model import WHOLE
from ..inputs.manifest import Task
from .inputs import PoolGpu
from .sizes import resolve_sizes, times_on

# By model and profile.
Times = dict[str, dict[str, float]]
# The power to which a guessed speed-up is raised.
TRUST = 0.4


def estimates_for(tasks: Iterable[Task], gpus: Sequence[PoolGpu]) -> Estimates:
    """`gpus` are those of one node."""
    kinds, found = {gpu.model.key: gpu for gpu in gpus}, {}
    for task in tasks:
        if task.is_timed:
            seconds = {model: times for model, gpu in kinds.items() if (times := _by_profile(task, gpu))}
            seconds = _doubted(seconds) if task.is_guess else _within_timeout(task, seconds)
            found[task.name] = Estimate(seconds, task.is_guess, task.sweep)
    used = {(model, profile) for each in found.values() for model, times in each.seconds.items() for profile in times}
    sizes = {
        model: tuple(each for each in _sizes(gpu) if (model, each.profile) in used) for model, gpu in kinds.items()
    }
    return Estimates(found, sizes)


def _by_profile(task: Task, gpu: PoolGpu) -> dict[str, float]:
    times = times_on(task, gpu.model)
    return {name: times[size] for name, size in resolve_sizes(times, task.memory_gb, gpu.model, gpu.is_whole).items()}


def _doubted(seconds: Times) -> Times:
    """A task may not scale at all, and a large instance is then wasted on it, so a guessed speed-up counts for less."""
    slowest = {model: max(own.values()) for model, own in seconds.items()}
    return {
        model: {name: round(slowest[model] ** (1 - TRUST) * each**TRUST, 6) for name, each in own.items()}
        for model, own in seconds.items()
    }


def _within_timeout(task: Task, seconds: Times) -> Times:
    """Leave out the sizes on which the task is known to time out, unless that is all of them."""
    if not task.timeout:
        return seconds
    kept = {model: {name: each for name, each in own.items() if each <= task.timeout} for model, own in seconds.items()}
    return kept if any(kept.values()) else seconds


def _sizes(gpu: PoolGpu) -> list[Size]:
    if gpu.is_whole:
        return [Size(WHOLE, 1, (0,), 1, 0.0, 0.0)]
    return [
        Size(each.name, each.memory_slices, each.starts, each.max_count, *gpu.delays_of(each))
        for each in gpu.model.profiles
    ]
