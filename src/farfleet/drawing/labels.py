"""Names and times, as every chart words them."""

from __future__ import annotations

from collections.abc import Sequence

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE

# By size. They are told apart with the common kinds of colour blindness too.
_COLOURS = {"1g": "#56b4e9", "2g": "#3fbf9a", "3g": "#f0e442", "4g": "#e69f00"}
_LARGEST_COLOUR = "#d98fb8"


def size_of(instance: PlannedInstance) -> str:
    return instance.profile.partition(".")[0]


def colour_of(size: str) -> str:
    return _COLOURS.get(size, _LARGEST_COLOUR)


def gpu_name(gpu: GpuPlan) -> str:
    return f"GPU {gpu.index}" if gpu.node == OFFLINE else f"{gpu.node} GPU {gpu.index}"


def seconds(value: float) -> str:
    return f"{value:,.2f} s" if value >= 0.1 or not value else f"{value:.2g} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
