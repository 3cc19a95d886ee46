"""The integer programme: how many units of each kind take each offer, and how many replicas each device gets."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .choices import Cost, Offer, Unit
from .devices import Device, device_of, distinct
from .integer_model import IntegerModel, Rank, Terms
from .pool import ROUNDING, Need, Pool

# Stands for every zone, where a service has no `spare`.
ANY_ZONE = -1
# A card with MIG off weighs as much as the memory slices of most cards.
WHOLE_SLICES = 8


class Demand(NamedTuple):
    """Identifies a count of replicas."""

    service: str
    device: Device
    zone: int


@dataclass(frozen=True)
class Solution:
    # By position among the units. Those that stay as they are have no entry.
    offers: Mapping[int, Offer]
    replicas: Mapping[Demand, int]


class Programme:
    def __init__(
        self, pool: Pool, units: Sequence[Unit], *, extras: Sequence[Unit] = (), may_fall_short: bool = False
    ) -> None:
        """Any number of each of the `extras` may be added to the pool, on nodes of their own."""
        new_nodes = dict.fromkeys(unit.node for unit in extras)
        needs, zones = pool.needs, pool.zones | {node: len(pool.zones) + at for at, node in enumerate(new_nodes)}
        self._pool, self._units, self._zones = pool, units, zones
        # Margins are guesses, and the programme may be solved several times, so a search is not worth its time.
        self.model = IntegerModel(pool.effort, is_rough=pool.has_margins)
        alike: dict[tuple[int, tuple[Offer, ...]], list[int]] = defaultdict(list)
        for at, unit in enumerate(units):
            alike[zones[unit.node], tuple(unit.offers)].append(at)
        self._kinds = [positions for (_, offers), positions in alike.items() if offers]
        self._taken = [self._add_offers(units[each[0]], len(each)) for each in self._kinds]
        most = sum(_most_replicas(need, min(each.capacity for each in need.worths.values())) for need in needs)
        self.extras = [self._add_offers(unit, most) for unit in extras]
        nodes = [*(units[each[0]].node for each in self._kinds), *(unit.node for unit in extras)]
        self._supply: dict[tuple[Device, int], dict[int, float]] = defaultdict(dict)
        for node, taken in zip(nodes, [*self._taken, *self.extras], strict=True):
            for offer, variable in taken.items():
                for device, count in offer.devices:
                    self._supply[device, zones[node]][variable] = self._supply[device, ANY_ZONE][variable] = count
        self._replicas: dict[Demand, int] = {}
        self._thinned: dict[tuple[Device, int], int] = {}
        self.shortfalls: dict[str, int] = {}
        for need in needs:
            if need.shortfall():
                self._add_need(need, may_fall_short)
        self._limit_replicas_to_supply()
        self._gates: list[tuple[Callable[[Cost], bool], list[tuple[int, list[str]]]]] = []

    def cost(self, part: Callable[[Cost], int]) -> Terms:
        return self._over_offers(lambda offer: part(offer.cost))

    def disturbance(self) -> list[Terms]:
        """The first aims: drain the fewest nodes, and then destroy the fewest busy instances."""
        return [self.nodes_where(lambda cost: cost.drains), self.cost(lambda cost: cost.busy)]

    def nodes_where(self, applies: Callable[[Cost], bool]) -> Terms:
        """Count the nodes with an offer of which `applies` holds. A unit may take one only if its node is counted."""
        gated = {
            at: own for at, taken in enumerate(self._taken) if (own := [v for o, v in taken.items() if applies(o.cost)])
        }
        kinds_on: dict[str, list[int]] = defaultdict(list)
        for kind in gated:
            for position in self._kinds[kind]:
                kinds_on[self._units[position].node].append(kind)
        alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for node, kinds in kinds_on.items():
            alike[tuple(kinds)].append(node)
        rows = {kind: dict.fromkeys(variables, 1.0) for kind, variables in gated.items()}
        counts = [(self.model.integer(len(nodes), Rank.NODES), nodes) for nodes in alike.values()]
        for on_node, (variable, _) in zip(alike, counts, strict=True):
            for kind, units in Counter(on_node).items():
                rows[kind][variable] = -units
        for row in rows.values():
            self.model.at_most(row, 0)
        self._gates.append((applies, counts))
        return {variable: 1.0 for variable, _ in counts}

    def upheaval(self, previous: Mapping[tuple[str, Device], int]) -> Terms:
        """The last aim: leave replicas where they were, then take few slices, then create few instances."""
        slices = {
            device_of(gpu, each.name): each.memory_slices
            for gpu in distinct(self._pool.gpus)
            for each in gpu.model.profiles
        }
        terms = dict(self._over_offers(lambda offer: -4 * offer.replicas))
        by_service: dict[tuple[str, Device], dict[int, float]] = defaultdict(dict)
        by_device: dict[Device, dict[int, float]] = defaultdict(dict)
        for demand, variable in self._replicas.items():
            terms[variable] = 2 * slices.get(demand.device, WHOLE_SLICES) + 1
            by_service[demand.service, demand.device][variable] = by_device[demand.device][variable] = -1
        for key, row in by_service.items():
            if key in previous:
                terms[kept := self.model.real(previous[key])] = -2 * slices.get(key[1], WHOLE_SLICES)
                self.model.at_most({**row, kept: 1}, 0)
        standing: dict[Device, dict[int, float]] = defaultdict(dict)
        for offer, variable in (pair for taken in self._taken for pair in taken.items()):
            for device, count in offer.standing:
                standing[device][variable] = -count
        for device in (device for device in by_device if device in standing):
            terms[reused := self.model.real(math.inf)] = -1
            self.model.at_most({**by_device[device], reused: 1}, 0)
            self.model.at_most({**standing[device], reused: 1}, 0)
        return terms

    def solution(self) -> Solution:
        value = self.model.values.__getitem__
        counted = [
            (applies, {node for variable, nodes in counts for node in nodes[: round(value(variable))]})
            for applies, counts in self._gates
        ]
        offers, has_margins = {}, self._pool.has_margins
        for positions, taken in zip(self._kinds, self._taken, strict=True):
            # Like units are taken node by node. Replicas with a margin need them from as many nodes as can be.
            turn = {at: self._pool.gpus[self._units[at].gpus[0]].index * has_margins for at in positions}
            free = list(positions)
            # The offers that only some nodes may take go first.
            for offer in sorted(taken, key=lambda offer: [not applies(offer.cost) for applies, _ in counted]):
                if count := round(value(taken[offer])):
                    gates = [nodes for applies, nodes in counted if applies(offer.cost)]
                    free.sort(key=lambda at: ([self._units[at].node not in nodes for nodes in gates], turn[at], at))
                    offers.update(dict.fromkeys(free[:count], offer))
                    del free[:count]
        replicas = {demand: round(value(variable)) for demand, variable in self._replicas.items()}
        return Solution(offers, {demand: count for demand, count in replicas.items() if count})

    def _over_offers(self, coefficient: Callable[[Offer], float]) -> Terms:
        pairs = ((variable, coefficient(offer)) for taken in self._taken for offer, variable in taken.items())
        return {variable: value for variable, value in pairs if value}

    def _add_offers(self, unit: Unit, count: int) -> dict[Offer, int]:
        taken = {offer: self.model.integer(count, Rank.OFFERS) for offer in unit.offers}
        self.model.at_most(dict.fromkeys(taken.values(), 1), count)
        return taken

    def _add_need(self, need: Need, may_fall_short: bool) -> None:
        service, usable = need.service, need.usable
        zones = sorted(set(self._zones.values())) if need.is_zoned else [ANY_ZONE]
        parts = {device: need.capacity(device) / service.demand for device in usable}
        own = {
            Demand(service.name, device, zone): self.model.integer(_most_replicas(need, worth.capacity), Rank.REPLICAS)
            for device, worth in usable.items()
            for zone in zones
            if (device, zone) in self._supply
        }
        self._replicas |= own
        row = {variable: -parts[demand.device] for demand, variable in own.items()}
        settled: dict[int | str, float] = defaultdict(float)
        for replica in need.settled:
            zone = self._zones.get(replica.node, replica.node) if need.is_zoned else replica.node
            settled[zone] += replica.worth.capacity / service.demand
        if need.margin:
            self._keep_within_margin(need, own)
        elif service.spare:
            row[lost := self.model.real(math.inf)] = 1
            for zone in dict.fromkeys([*zones, *settled]):
                in_zone = {variable: parts[each.device] for each, variable in own.items() if each.zone == zone}
                self.model.at_most({**in_zone, lost: -1}, -settled.get(zone, 0.0))
        served = [min(part, 1.0) if need.margin else part for part in settled.values()]
        if may_fall_short:
            self.shortfalls[service.name] = self.model.real(1)
            row[self.shortfalls[service.name]] = -1
        self.model.at_most(row, math.fsum(served) - 1 - need.margin / service.demand)
        if service.rate and (service.one_size or len({worth.size for worth in usable.values()}) == 1):
            self._choose_size(need, own, is_met=not may_fall_short)

    def _keep_within_margin(self, need: Need, own: Mapping[Demand, int]) -> None:
        """Ask for no more replicas of a kind than could be spread over the units and the nodes that offer it."""
        by_model: dict[str, dict[int, float]] = defaultdict(dict)
        nodes: dict[str, set[str]] = defaultdict(set)
        for (_, device, _), variable in own.items():
            on_a_node = math.floor(need.node_share / need.capacity(device) + ROUNDING)
            self.model.at_most({variable: 1}, on_a_node * len(self._nodes_offering[device]))
            if on_a_node:
                by_model[device.model][variable] = 1 / on_a_node
                nodes[device.model] |= self._nodes_offering[device]
                if on_a_node < max(self._supply[device, ANY_ZONE].values()):
                    self.model.at_most({variable: 1, self._thinned_supply(device, on_a_node): -1}, 0)
        for model, row in by_model.items():
            self.model.at_most(row, len(nodes[model]))

    def _thinned_supply(self, device: Device, most: int) -> int:
        """Return a variable for the devices on offer, where no unit counts for more than `most`."""
        if (device, most) not in self._thinned:
            variable = self._thinned[device, most] = self.model.real(math.inf)
            supply = ((at, min(count, most)) for at, count in self._supply[device, ANY_ZONE].items())
            self.model.at_most({variable: 1, **_negated(supply)}, 0)
        return self._thinned[device, most]

    @cached_property
    def _nodes_offering(self) -> Mapping[Device, set[str]]:
        found: dict[Device, set[str]] = defaultdict(set)
        for positions, taken in zip(self._kinds, self._taken, strict=True):
            for device in {device for offer in taken for device, _ in offer.devices}:
                found[device].update(self._units[at].node for at in positions)
        return found

    def _choose_size(self, need: Need, own: Mapping[Demand, int], *, is_met: bool) -> None:
        by_size: dict[str, dict[int, float]] = defaultdict(dict)
        for demand, variable in own.items():
            by_size[need.worths[demand.device].size][variable] = need.worths[demand.device].capacity
        chosen = {size: self.model.integer(1, Rank.SIZES) for size in by_size}
        self.model.at_most(dict.fromkeys(chosen.values(), 1), 1)
        missing = need.service.demand + need.margin - math.fsum(replica.worth.capacity for replica in need.settled)
        for size, capacities in by_size.items():
            for variable, capacity in capacities.items():
                self.model.at_most({variable: 1, chosen[size]: -_most_replicas(need, capacity)}, 0)
            if is_met:
                # The rate implies this count. Stating it keeps a linear programme from using part of a replica.
                fewest = math.ceil((missing - ROUNDING * need.service.demand) / max(capacities.values()))
                self.model.at_most({**dict.fromkeys(capacities, -1), chosen[size]: fewest}, 0)
        if is_met:
            self.model.at_most(dict.fromkeys(chosen.values(), -1), -1)

    def _limit_replicas_to_supply(self) -> None:
        wanted: dict[tuple[Device, int], dict[int, float]] = defaultdict(dict)
        for demand, variable in self._replicas.items():
            wanted[demand.device, demand.zone][variable] = wanted[demand.device, ANY_ZONE][variable] = 1
        for key, row in wanted.items():
            self.model.at_most({**row, **_negated(self._supply[key].items())}, 0)


def _most_replicas(need: Need, capacity: float) -> int:
    """No zone needs more replicas of one kind than would meet the whole demand, and any margin."""
    return math.ceil((need.service.demand + need.margin) / min(capacity, need.service.demand))


def _negated(terms: Iterable[tuple[int, float]]) -> Terms:
    return {variable: -value for variable, value in terms}
