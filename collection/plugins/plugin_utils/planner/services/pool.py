"""A pool as the planning of services sees it: what stands on each card, and what each service still needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...inputs.manifest import Service
from ..inputs import NodeState, PoolGpu
from .arrangements import WHOLE_CARD, Spot
from .devices import Device, Worth, device_of, only_choice

# Sums of throughputs are not exact.
ROUNDING = 1e-8
# The most counts of replicas, by service, device and zone, for the services that have `spare`.
SPARE_VARIABLES = 2000
FEWEST_ZONES = 4


class Occupant(NamedTuple):
    """An instance that stands, or a card with MIG off."""

    spot: Spot
    is_busy: bool
    is_reusable: bool
    # The service whose replica it was in the previous plan.
    service: str | None
    # It stays that service's replica, so it is not on offer to any other.
    is_pinned: bool = False


class Replica(NamedTuple):
    service: str
    node: str
    worth: Worth


@dataclass(frozen=True)
class Need:
    """A service, the devices that it can use, and the replicas that it has whatever the plan does."""

    service: Service
    worths: Mapping[Device, Worth]
    settled: tuple[Replica, ...] = ()
    # With `spare` on many nodes: what is asked for on top of the demand, and so the most that one node may serve.
    margin: float = 0.0
    # What the programme expects one node to serve. The rest of the margin allows for an uneven spread.
    node_share: float = 0.0

    def shortfall(self, more: Iterable[Replica] = ()) -> float:
        return self.shortfall_of(capacity_by_node((*self.settled, *more)))

    def shortfall_of(self, by_node: Mapping[str, float]) -> float:
        """Return the demand that is not met. With `spare`, the node that serves the most does not count."""
        lost = max(by_node.values(), default=0.0) if self.service.spare else 0.0
        short = self.service.demand - (math.fsum(by_node.values()) - lost)
        return short if short > ROUNDING * self.service.demand else 0.0

    def capacity(self, device: Device) -> float:
        """One replica can give no more than the whole demand."""
        return min(self.worths[device].capacity, self.service.demand)

    @property
    def is_zoned(self) -> bool:
        """Whether the programme counts its replicas zone by zone."""
        return self.service.spare and not self.margin and bool(self.shortfall())

    @property
    def usable(self) -> dict[Device, Worth]:
        """With `one_size`, a settled replica decides the size."""
        sizes = {each.worth.size for each in self.settled[:1] if self.service.one_size}
        return {device: worth for device, worth in self.worths.items() if sizes <= {worth.size}}


@dataclass(frozen=True)
class Pool:
    needs: Sequence[Need]
    gpus: Sequence[PoolGpu]
    # For each GPU.
    occupants: Sequence[tuple[Occupant, ...]]
    nodes: Mapping[str, NodeState]
    effort: float

    def cards(self) -> Iterator[tuple[PoolGpu, tuple[Occupant, ...]]]:
        return zip(self.gpus, self.occupants, strict=True)

    def former_replicas(self) -> Iterator[tuple[PoolGpu, Occupant]]:
        """Yield those of the previous plan that are not pinned."""
        return ((gpu, each) for gpu, own in self.cards() for each in own if each.service and not each.is_pinned)

    @cached_property
    def spare_variables(self) -> int:
        """The counts of replicas that each zone adds to the programme."""
        return sum(len(need.worths) for need in self.needs if need.is_zoned)

    @cached_property
    def zones(self) -> dict[str, int]:
        """Number the sets of nodes whose loss a service with `spare` must survive.

        Each node is a zone by itself, unless the programme would be too large. Nodes then share zones, which asks
        for more spare replicas than are needed, but never for fewer.
        """
        count = max(SPARE_VARIABLES // self.spare_variables, FEWEST_ZONES) if self.spare_variables else 1
        largest_first = Counter(gpu.node for gpu in self.gpus).most_common()
        return {node: at % count for at, (node, _) in enumerate(largest_first)}

    @property
    def has_margins(self) -> bool:
        return any(need.margin for need in self.needs)

    @property
    def is_cautious(self) -> bool:
        """Whether the programme asks more of `spare` than is needed, so that its bounds do not hold for the pool."""
        return self.has_margins or (bool(self.spare_variables) and len({*self.zones.values()}) < len(self.zones))


def occupants_of(gpu: PoolGpu) -> tuple[Occupant, ...]:
    if not gpu.mig_enabled or not gpu.model.profiles:
        return (Occupant(WHOLE_CARD, gpu.busy_until > 0, gpu.reusable, gpu.service),)
    found = (
        Occupant(Spot.of(each.placement), each.busy_until > 0, each.reusable, each.service) for each in gpu.standing
    )
    return tuple(sorted(found, key=lambda each: each.spot))


def pin_replicas(pool: Pool, *, busy: bool) -> Pool:
    """Let each service keep its `busy` replicas, or its idle ones, as far as it still needs them."""
    uniform: dict[str, set[str]] = defaultdict(set)
    for gpu, own in pool.cards():
        if gpu.strategy == "single" and gpu.model.profiles:
            uniform[gpu.node].update(each.spot.profile for each in own)
    needs = {need.service.name: need for need in pool.needs}
    settled = {name: list(need.settled) for name, need in needs.items()}
    by_node = {name: capacity_by_node(need.settled) for name, need in needs.items()}

    def pinned(gpu: PoolGpu, occupant: Occupant) -> Occupant:
        # The strategy may have changed since the replica was made.
        is_offered = only_choice(gpu) in (None, occupant.spot.profile) and len(uniform[gpu.node]) <= 1
        need = (
            needs.get(occupant.service or "")
            if occupant.is_busy == busy and occupant.is_reusable and is_offered
            else None
        )
        worth = need.worths.get(device_of(gpu, occupant.spot.profile)) if need else None
        if not need or not worth:
            return occupant
        service, own, served = need.service, settled[need.service.name], by_node[need.service.name]
        has_other_size = service.one_size and own and own[0].worth.size != worth.size
        # More than the whole demand on one node is of no use, even with `spare`.
        if has_other_size or not need.shortfall_of(served) or served[gpu.node] >= service.demand:
            return occupant
        own.append(Replica(service.name, gpu.node, worth))
        served[gpu.node] += worth.capacity
        return occupant._replace(is_pinned=True)

    occupants = [tuple(pinned(gpu, each) for each in own) for gpu, own in pool.cards()]
    kept = [replace(need, settled=tuple(settled[name])) for name, need in needs.items()]
    return replace(pool, needs=kept, occupants=occupants)


def capacity_by_node(replicas: Iterable[Replica]) -> dict[str, float]:
    by_node: dict[str, float] = defaultdict(float)
    for replica in replicas:
        by_node[replica.node] += replica.worth.capacity
    return by_node
