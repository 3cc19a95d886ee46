"""What a node needs to run a task somewhere else than planned: its times on every size, and the sizes of its GPUs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Size(NamedTuple):
    """A profile that the runner may make, or `whole`."""

    profile: str
    span: int
    starts: tuple[int, ...]
    max_count: int
    # Seconds to create and to destroy an instance.
    create: float
    destroy: float


class Estimate(NamedTuple):
    # By a plan's name for the GPU model, and then by profile. The task can use no other profile.
    seconds: Mapping[str, Mapping[str, float]]
    is_guess: bool = False
    sweep: str | None = None


@dataclass(frozen=True)
class Estimates:
    """A task that is not named here runs where it was planned."""

    tasks: Mapping[str, Estimate] = field(default_factory=dict)
    # By GPU model: the profiles that some task can use.
    sizes: Mapping[str, tuple[Size, ...]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        if not self.tasks:
            return {}
        sizes = {
            model: [{**size._asdict(), "starts": list(size.starts)} for size in each]
            for model, each in self.sizes.items()
        }
        return {"tasks": {name: each._asdict() for name, each in self.tasks.items()}, "sizes": sizes}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Estimates:
        sizes = {
            model: tuple(Size(**{**size, "starts": tuple(size["starts"])}) for size in each)
            for model, each in fields.get("sizes", {}).items()
        }
        return cls({name: Estimate(**each) for name, each in fields.get("tasks", {}).items()}, sizes)


NO_ESTIMATES = Estimates()
