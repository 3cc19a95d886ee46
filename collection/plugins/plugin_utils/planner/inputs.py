"""What the planner is told about the GPUs, and how it should plan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.model import GpuModel, Placement, Profile

MAX_GPUS = 4096
MAX_EFFORT = 100


class Delays(NamedTuple):
    """Seconds to create and to destroy an instance."""

    create: float
    destroy: float


# By compute slices, as measured by the FAR authors (Villarrubia, Costero, Igual and Olcoz).
_A30 = {1: Delays(0.11, 0.1), 2: Delays(0.12, 0.1), 4: Delays(0.13, 0.1)}
_A100 = {1: Delays(0.16, 0.2), 2: Delays(0.17, 0.2), 3: Delays(0.2, 0.21), 4: Delays(0.21, 0.21), 7: Delays(0.24, 0.22)}
_H100 = {
    1: Delays(0.16, 0.21),
    2: Delays(0.21, 0.23),
    3: Delays(0.33, 0.25),
    4: Delays(0.38, 0.26),
    7: Delays(0.42, 0.26),
}
_MEASURED = {"A30": _A30, "A100-40GB": _A100, "A100-80GB": _A100}


@dataclass(frozen=True)
class StandingInstance:
    """An instance that exists at time 0."""

    placement: Placement
    # Seconds from now; `math.inf` keeps it for good.
    busy_until: float = 0.0
    # False where no task may be given to it, as when it is split into compute instances.
    reusable: bool = True
    # The service whose replica it was in the previous plan.
    service: str | None = None


@dataclass(frozen=True)
class PoolGpu:
    node: str
    index: int
    model: GpuModel
    uuid: str | None = None
    # The cores that the node has for tasks; None is enough for any.
    cores: int | None = None
    standing: tuple[StandingInstance, ...] = ()
    # For work that holds the whole card.
    busy_until: float = 0.0
    # Measured on this card, by profile name.
    delays: Mapping[str, Delays] = field(default_factory=dict)
    # As in Kubernetes: `single` is one profile throughout the node, and `none` is whole cards with MIG off.
    strategy: Literal["mixed", "single", "none"] = "mixed"
    # With `single`, the profile that the node must have.
    single_profile: str | None = None
    # Use the standing instances and no others.
    fixed: bool = False
    # Only services are planned from these. The last two are as for an instance, and describe a card with MIG off.
    mig_enabled: bool = True
    reusable: bool = True
    service: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.strategy == "none" or not self.model.profiles

    def delays_of(self, profile: Profile) -> Delays:
        """Models that nobody has measured take the H100's times."""
        usual = _MEASURED.get(self.model.key, _H100).get(profile.compute_slices, _H100[7])
        return self.delays.get(profile.name, usual)


class NodeState(NamedTuple):
    """Under a scheduler, destroying any instance or switching a GPU's mode drains the whole node."""

    has_scheduler: bool = False
    # On any of its GPUs, with a process or without.
    has_work: bool = False
    may_drain: bool = False
    # Its work holds no device, so draining it costs less than draining any other.
    has_only_cpu_work: bool = False


@dataclass(frozen=True)
class PlanOptions:
    static: bool = False
    # Static plans ignore this.
    algorithm: Literal["best", "far"] = "best"
    # Multiplies the work spent on searching.
    effort: float = 1.0
    # Called with a stage's name and the fraction of that stage that is done.
    progress: Callable[[str, float], None] = lambda stage, done: None
    # For services: put the fewest GPUs ahead of the least change.
    fewest_gpus: bool = False


def require_within_limits(gpus: Sequence[PoolGpu], options: PlanOptions) -> None:
    if len(gpus) > MAX_GPUS:
        raise InvalidInput(f"{len(gpus):,} GPUs are over the limit of {MAX_GPUS:,}", remedy="Split the pool.")
    if not 0 <= options.effort <= MAX_EFFORT:
        raise InvalidInput(f"an effort of {options.effort} is not allowed", remedy=f"Use 0 to {MAX_EFFORT}.")
