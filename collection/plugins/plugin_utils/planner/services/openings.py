"""Gives each replica that the programme has counted one of the devices that the chosen offers have."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .choices import Unit
from .devices import Device, device_of
from .pool import ROUNDING, Need, Occupant, Pool, Replica, capacity_by_node
from .programme import ANY_ZONE, Demand, Solution


@dataclass
class Opening:
    """A device that a chosen offer gives: an instance that stands, or one that could be made."""

    gpu: int
    node: str
    device: Device
    occupant: Occupant | None
    service: str | None = None

    def replica(self, need: Need) -> Replica:
        return Replica(need.service.name, self.node, need.worths[self.device])


class _Loads:
    """What each node serves of each service that has a margin."""

    def __init__(self, needs: Sequence[Need]) -> None:
        self.needs = {need.service.name: need for need in needs if need.margin}
        self.by_node = {name: capacity_by_node(need.settled) for name, need in self.needs.items()}

    def has_room(self, demand: Demand, node: str) -> bool:
        need = self.needs.get(demand.service)
        return not need or self.by_node[demand.service][node] + need.capacity(demand.device) <= need.margin * (
            1 + ROUNDING
        )

    def give(self, opening: Opening, service: str) -> None:
        opening.service = service
        if service in self.needs:
            self.by_node[service][opening.node] += self.needs[service].capacity(opening.device)


def fill_openings(pool: Pool, units: Sequence[Unit], solution: Solution) -> list[Opening]:
    """Replicas that are bound to a zone go first, and each stays put if it can."""
    openings, loads = _find_openings(pool, units, solution), _Loads(pool.needs)
    for is_zoned in (True, False):
        left = Counter(
            {each: count for each, count in solution.replicas.items() if (each.zone != ANY_ZONE) == is_zoned}
        )
        free = [(each, pool.zones[each.node] if is_zoned else ANY_ZONE) for each in openings if not each.service]
        for opening, zone in free:
            former = Demand((opening.occupant and opening.occupant.service) or "", opening.device, zone)
            if left[former] and loads.has_room(former, opening.node):
                loads.give(opening, former.service)
                left[former] -= 1
        _spread({each: left.pop(each) for each in list(left) if each.service in loads.needs}, openings, loads)
        waiting: dict[tuple[Device, int], list[str]] = defaultdict(list)
        for demand in sorted(left.elements(), reverse=True):
            waiting[demand.device, demand.zone].append(demand.service)
        for opening, zone in free:
            if not opening.service and waiting[opening.device, zone]:
                opening.service = waiting[opening.device, zone].pop()
    return openings


def replicas_in(openings: Sequence[Opening], needs: Sequence[Need]) -> dict[str, list[Replica]]:
    given = _by_service(openings)
    return {need.service.name: [each.replica(need) for each in given[need.service.name]] for need in needs}


def drop_surplus(openings: Sequence[Opening], needs: Sequence[Need]) -> None:
    """A margin, or a search that stopped at its limit, may leave a service a replica that it can do without."""
    given = _by_service(openings)
    for need in needs:
        own = [(each, each.replica(need)) for each in given[need.service.name]]
        by_node = capacity_by_node([*need.settled, *(replica for _, replica in own)])
        if need.shortfall_of(by_node):
            raise ArithmeticError(f"the solver's answer falls short for service {need.service.name!r}")
        # Without `spare` it makes no difference where a replica is, so each size is tried only until it is needed.
        needed: set[object] = set()
        for opening, replica in reversed(own):
            kind = replica if need.service.spare else replica.worth
            if kind in needed or need.shortfall_of(
                {**by_node, replica.node: by_node[replica.node] - replica.worth.capacity}
            ):
                needed.add(kind)
            else:
                opening.service = None
                by_node[replica.node] -= replica.worth.capacity


def _by_service(openings: Sequence[Opening]) -> Mapping[str | None, Sequence[Opening]]:
    found: dict[str | None, list[Opening]] = defaultdict(list)
    for opening in openings:
        found[opening.service].append(opening)
    return found


def _find_openings(pool: Pool, units: Sequence[Unit], solution: Solution) -> list[Opening]:
    """Return them with the best first: busy instances, then others that stand, then those to be made."""
    openings, gpus, occupants = [], pool.gpus, pool.occupants
    for position, offer in sorted(solution.offers.items()):
        unit, left = units[position], Counter(dict(offer.devices))
        pairs = zip(unit.gpus, unit.offers[offer], strict=True)
        for at, change in sorted(pairs, key=lambda pair: _preference(occupants[pair[0]])):
            kept = [each for each in occupants[at] if each.spot not in change.lost]
            free = [(each.spot.profile, each) for each in kept if each.is_reusable and not each.is_pinned]
            for profile, occupant in [*free, *((profile, None) for profile in change.room)]:
                if left[device := device_of(gpus[at], profile)]:
                    left[device] -= 1
                    openings.append(Opening(at, unit.node, device, occupant))
    return sorted(openings, key=lambda each: (not each.occupant, not (each.occupant and each.occupant.is_busy)))


def _preference(occupants: Sequence[Occupant]) -> tuple[bool, int]:
    return not any(each.is_busy for each in occupants), -sum(bool(each.service) for each in occupants)


def _spread(replicas: Mapping[Demand, int], openings: Sequence[Opening], loads: _Loads) -> None:
    """The replicas that take most of their margin go first. Each goes within it to the node with most devices left."""
    free: dict[Device, dict[str, list[Opening]]] = defaultdict(lambda: defaultdict(list))
    for opening in (each for each in reversed(openings) if replicas and not each.service):
        free[opening.device][opening.node].append(opening)

    def rank(demand: Demand, node: str) -> tuple[bool, float, str]:
        has_room = loads.has_room(demand, node)
        return not has_room, -len(free[demand.device][node]) if has_room else loads.by_node[demand.service][node], node

    def in_a_margin(demand: Demand) -> float:
        return loads.needs[demand.service].margin / loads.needs[demand.service].capacity(demand.device)

    for demand in sorted(replicas, key=in_a_margin):
        on_node = free[demand.device]
        best = sorted(rank(demand, node) for node in on_node if on_node[node])
        for _ in range(replicas[demand]):
            node = heapq.heappop(best)[-1]
            loads.give(on_node[node].pop(), demand.service)
            if on_node[node]:
                heapq.heappush(best, rank(demand, node))
