"""Which sizes a task is tried on, and what the measurements mean for a manifest."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils.hardware.gpu.model import WHOLE, GpuModel
from ..inputs.manifest import Task
from .sizes import resolve_sizes


def sizes_to_try(task: Task, model: GpuModel) -> dict[str, str]:
    """Return sizes by profile: for each number of compute slices, the smallest profile that has the memory."""
    sizes = {f"{profile.compute_slices}g" for profile in model.profiles if profile.is_plain} or {WHOLE}
    return resolve_sizes(sorted(sizes), task.memory_gb, model)


def measured_times(task: Task, model: GpuModel, by_profile: Mapping[str, float | None]) -> dict[str, float]:
    """A size on which the task failed is left out, which makes it one that the task cannot use."""
    return {size: seconds for name, size in sizes_to_try(task, model).items() if (seconds := by_profile.get(name))}
