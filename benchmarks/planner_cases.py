"""Seeded synthetic workloads for the planner.

A task scales well up to some size and poorly beyond it, and may be memory-bound, which makes its first step better
than linear. This follows the classes of task that the FAR paper describes.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any

SIZES = {"A30": (1, 2, 4), "A100-40GB": (1, 2, 3, 4, 7), "H100-80GB": (1, 2, 3, 4, 7)}
SLOWNESS = {"A30": 1.07, "A100-40GB": 1.0, "H100-80GB": 0.62}
# The sizes up to which tasks may scale well.
SCALING = {"poor": (1, 2), "mixed": (1, 2, 3, 4, 7), "good": (4, 7)}
# The range of times on one slice, in seconds.
SPREAD = {"wide": (1, 100), "narrow": (90, 100), "long": (10, 1000)}


@dataclass(frozen=True)
class Case:
    gpus: dict[str, int]
    tasks: int
    scaling: str = "mixed"
    spread: str = "long"

    @property
    def gpu_option(self) -> str:
        return ",".join(f"{model}:{count}" for model, count in self.gpus.items())

    def manifest(self) -> dict[str, Any]:
        random = Random(repr(self))
        return {
            "version": 1,
            "tasks": [{"name": f"t{at}", "seconds": self._seconds(random)} for at in range(self.tasks)],
        }

    def _seconds(self, random: Random) -> dict[str, Any]:
        limit, memory_bound = random.choice(SCALING[self.scaling]), random.random() < 0.5
        times = [random.uniform(*SPREAD[self.spread])]
        for size in range(1, 7):
            waste = (0.5, 1.0) if size >= limit else (-0.5, -0.2) if memory_bound and size == 1 else (0.0, 0.2)
            times.append(times[-1] * (size + random.uniform(*waste)) / (size + 1))
        by_model = {}
        for model in self.gpus:
            factor = SLOWNESS[model] * random.uniform(0.85, 1.15) if len(self.gpus) > 1 else 1
            by_model[model] = {f"{size}g": round(times[size - 1] * factor, 3) for size in SIZES[model]}
        return by_model if len(by_model) > 1 else by_model.popitem()[1]


ONE_GPU = [
    Case({model: 1}, tasks, scaling, spread)
    for model, tasks in (("A30", 8), ("H100-80GB", 12), ("A100-40GB", 20), ("H100-80GB", 25), ("A100-40GB", 35))
    for scaling, spread in product(SCALING, ("wide", "narrow"))
]
FLEETS = [
    Case({"A100-40GB": 8}, 60),
    Case({"H100-80GB": 8}, 200),
    Case({"A100-40GB": 32, "H100-80GB": 16, "A30": 16}, 1500),
    Case({"H100-80GB": 51}, 1000),
    Case({"H100-80GB": 512}, 10_000),
]
