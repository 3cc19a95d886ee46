"""A plan's GPUs and times, worded the same way in all output."""

from collections.abc import Mapping, Sequence

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import spoken

# From here on, a time is given in minutes or hours.
LONG = 600.0
_LEAST_PART = 0.1


def gpu_name(gpu: GpuPlan) -> str:
    return f"GPU {gpu.index}" if gpu.node == OFFLINE else f"{gpu.node} GPU {gpu.index}"


def span(start: float, end: float) -> str:
    return f"{seconds(start).removesuffix(' s' if end < LONG else '')} to {seconds(end)}"


def seconds(value: float) -> str:
    """Short times keep two decimals, as plans for them differ by little."""
    if value >= LONG:
        return spoken(value)
    return f"{value:,.2f} s" if value >= 0.1 or not value else f"{value:.2g} s"


def horizons(panels: Mapping[str, Sequence[GpuPlan]]) -> dict[str, float]:
    """Return where each panel's time axis ends. They share one, unless a panel would be too short to see on it."""
    ends = {title: max((gpu.end for gpu in gpus), default=0.0) for title, gpus in panels.items()}
    longest = max(ends.values(), default=0.0) or 1.0
    return {title: end if 0 < end < longest * _LEAST_PART else longest for title, end in ends.items()}
