"""Tells a speed-up that a larger instance can give from an impossible one, as when a task finds a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Sequence

# A memory-bound task can gain more than its instance grows, but not this many times more.
MOST_GAIN = 4
# Starting a program on a busy node can take this long, so shorter times say nothing of speed.
START_SECONDS = 0.3


def is_impossible(profile: str, seconds: float, earlier: Sequence[tuple[str, float]]) -> bool:
    """True if a run was too fast beside every one of the task's `earlier` runs, each a profile and its time."""
    return bool(earlier) and all(
        took - START_SECONDS > seconds * MOST_GAIN * _growth(before, profile) for before, took in earlier
    )


def _growth(before: str, after: str) -> float:
    """Return how many times the compute slices or the memory grow. A whole card counts as eight slices."""
    old, new = ([int(number) for number in re.findall(r"(\d+)g", name)] or [8] for name in (before, after))
    return max(1.0, *(new[at] / old[at] for at in range(min(len(old), len(new)))))
