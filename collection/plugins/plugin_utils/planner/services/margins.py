"""`spare` on a pool with too many nodes to count each node's replicas in the programme.

A service asks for its demand and a margin, and its replicas are then spread so that no node serves more than that
margin. Where they cannot be, the margin is widened and the programme is solved again.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .devices import device_of
from .pool import Need, Pool, Replica, capacity_by_node

# Replicas of several sizes never spread quite evenly, so a rate's margin is this much more than it seems to need.
LEEWAY = 1.15
GROWTH = 1.5
# A node may always serve this part of the demand, and as much again where the spread is uneven. To spread a
# service more thinly would cost more GPUs than it saves.
SLACK = 0.04
# Replicas that stand may stay where they are, if no node has more than this many times an even share.
TOLERATED = 2


def with_first_margins(pool: Pool) -> Pool:
    former: dict[str, list[Replica]] = defaultdict(list)
    worths = {need.service.name: need.worths for need in pool.needs}
    for gpu, each in pool.former_replicas():
        if worth := worths.get(each.service or "", {}).get(device_of(gpu, each.spot.profile)):
            former[str(each.service)].append(Replica(str(each.service), gpu.node, worth))

    def first(need: Need, least: float) -> float:
        even = (
            max(least * LEEWAY, SLACK * need.service.demand)
            if need.service.rate
            else max(least, int(SLACK * need.service.demand))
        )
        standing = _most_on_a_node(need, former[need.service.name])
        return max(even, standing if standing <= TOLERATED * even else _most_on_a_node(need, ()))

    least = _least_margins(pool)
    return _with_shares(pool, {name: first(need, least[name]) for name, need in _spared(pool).items()})


def with_larger_shares(pool: Pool) -> Pool:
    """For a programme that had no answer, as when only some of the nodes have room."""

    def larger(need: Need) -> float:
        return need.node_share * GROWTH if need.service.rate else math.ceil(need.node_share * GROWTH)

    return _with_shares(pool, {name: larger(need) for name, need in _spared(pool).items()})


def with_wider_margins(pool: Pool, replicas: Mapping[str, Sequence[Replica]]) -> Pool:
    """For an answer whose replicas could not be spread within their margins."""

    def wider(need: Need) -> Need:
        own = replicas[need.service.name]
        if not need.shortfall(own):
            return need
        return replace(need, margin=min(_most_on_a_node(need, own), need.service.demand))

    return replace(pool, needs=list(map(wider, pool.needs)))


def relaxed(pool: Pool) -> Pool:
    """Return the pool without `spare`, asking for no more than any spread of the replicas would have to."""
    least = _least_margins(pool)

    def plain(need: Need) -> Need:
        service, more = need.service, least.get(need.service.name, 0)
        demand = (
            replace(service, rate=service.rate + more)
            if service.rate
            else replace(service, replicas=service.replicas + int(more))
        )
        return replace(need, service=replace(demand, spare=False))

    return replace(pool, needs=list(map(plain, pool.needs)))


def _spared(pool: Pool) -> dict[str, Need]:
    return {need.service.name: need for need in pool.needs if need.service.spare and need.shortfall()}


def _least_margins(pool: Pool) -> dict[str, float]:
    """Some node serves at least one replica, and at least an even share of the demand."""
    nodes: dict[str, set[str]] = defaultdict(set)
    for gpu in pool.gpus:
        nodes[gpu.model.key].add(gpu.node)

    def least(need: Need) -> float:
        hosts = {each.node for each in need.settled}.union(*(nodes[model] for model in {d.model for d in need.worths}))
        share = need.service.demand / max(len(hosts) - 1, 1)
        worths = [*need.worths.values(), *(each.worth for each in need.settled)]
        return max(share if need.service.rate else math.ceil(share), min(each.capacity for each in worths))

    return {name: least(need) for name, need in _spared(pool).items()}


def _most_on_a_node(need: Need, replicas: Sequence[Replica]) -> float:
    return max(capacity_by_node((*need.settled, *replicas)).values(), default=0.0)


def _with_shares(pool: Pool, shares: Mapping[str, float]) -> Pool:
    def sharing(need: Need) -> Need:
        # A node that serves more than the whole demand is no greater loss than one that serves just all of it.
        share = min(shares.get(need.service.name, 0.0), need.service.demand)
        slack = min(share, SLACK * need.service.demand)
        margin = min(share + (slack if need.service.rate else math.floor(slack)), need.service.demand)
        return replace(need, node_share=share, margin=max(need.margin, margin))

    return replace(pool, needs=list(map(sharing, pool.needs)))
