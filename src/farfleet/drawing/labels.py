"""Names, counts and times, worded the same way in all output."""

from collections.abc import Sequence

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE


def printable(text: str) -> str:
    """Replace control characters with spaces. Anyone can put a terminal's escape codes in a process's name."""
    return "".join(character if character.isprintable() else " " for character in text)


def gpu_name(gpu: GpuPlan) -> str:
    return f"GPU {gpu.index}" if gpu.node == OFFLINE else f"{gpu.node} GPU {gpu.index}"


def seconds(value: float) -> str:
    return f"{value:,.2f} s" if value >= 0.1 or not value else f"{value:.2g} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
