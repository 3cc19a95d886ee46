"""Turns the openings that got a replica into instances on cards, destroying only what is in their way."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, PlannedInstance
from ..inputs import NodeState, PoolGpu
from .arrangements import WHOLE_CARD, Arranger, Spot, Spots
from .choices import Change, Chooser, Cost, Unit, cost_of_losing
from .openings import Opening
from .pool import Occupant, Pool
from .programme import Solution


def assign(
    pool: Pool, chooser: Chooser, units: Sequence[Unit], solution: Solution, openings: Sequence[Opening]
) -> tuple[GpuPlan, ...]:
    used: dict[int, list[Opening]] = defaultdict(list)
    for opening in (each for each in openings if each.service):
        used[opening.gpu].append(opening)
    changes: dict[int, Change] = {}
    for unit, offer in ((units[position], offer) for position, offer in solution.offers.items()):
        if any(at in used for at in unit.gpus):
            changes.update(zip(unit.gpus, unit.offers[offer], strict=True))
    return tuple(
        _gpu_plan(gpu, own, changes.get(at), used.get(at, ()), chooser.arranger(gpu))
        for at, (gpu, own) in enumerate(pool.cards())
    )


def cost_of(plan: GpuPlan, occupants: Sequence[Occupant], node: NodeState) -> Cost:
    """Work it out from the plan itself, which may do less than the offer that it came from."""
    kept = {(each.profile, each.start) for each in plan.layout if each.create_at is None}
    # A plan without instances leaves a card as it is.
    lost = [each for each in occupants if plan.instances and (each.spot.profile, each.spot.start) not in kept]
    to_whole = (WHOLE_CARD.profile, 0) in kept and all(each.spot != WHOLE_CARD for each in occupants)
    return cost_of_losing(
        lost, node, to_whole, int(bool(plan.replicas) and not any(each.is_busy for each in occupants))
    )


def _gpu_plan(
    gpu: PoolGpu, occupants: Sequence[Occupant], change: Change | None, used: Sequence[Opening], arranger: Arranger
) -> GpuPlan:
    """`used` are the GPU's openings that got a replica."""
    services = {each.spot: each.service for each in occupants if each.is_pinned}
    services |= {each.occupant.spot: each.service for each in used if each.occupant}
    new = sorted((each.device.profile, each.service) for each in used if not each.occupant)
    lost, made = _least_change(occupants, change, tuple(profile for profile, _ in new), arranger)
    spots = sorted(made, key=lambda spot: (spot.profile, spot.start))
    made_for = dict(zip(spots, (service for _, service in new), strict=False))
    instances = [_standing(each, services.get(each.spot), each.spot in lost) for each in occupants]
    instances += [_made(spot, made_for.get(spot)) for spot in sorted(made)]
    whole = [each for each in instances if each.profile == WHOLE_CARD.profile]
    if whole and whole[0].destroy_at is None and (whole[0].service or made):
        return GpuPlan(gpu.node, gpu.index, gpu.model.key, gpu.uuid, 1, tuple(whole))
    slices = max((profile.memory_slices for profile in gpu.model.profiles), default=1)
    sliced = tuple(each for each in instances if each not in whole)
    return GpuPlan(gpu.node, gpu.index, gpu.model.key, gpu.uuid, slices, sliced)


def _least_change(
    occupants: Sequence[Occupant], change: Change | None, profiles: tuple[str, ...], arranger: Arranger
) -> tuple[Spots, Spots]:
    """Return what to destroy and what to make. Only what is in the way of these profiles goes."""
    if change is None:
        return (), ()

    def beside(lost: Spots) -> Mapping[tuple[str, ...], Spots]:
        return arranger.additions(tuple(each.spot for each in occupants if each.spot not in lost))

    if change.fills:
        return change.lost, beside(change.lost)[change.room]
    fewest = (lost for count in range(len(change.lost) + 1) for lost in combinations(change.lost, count))
    return next((lost, beside(lost)[profiles]) for lost in fewest if profiles in beside(lost))


def _standing(occupant: Occupant, service: str | None, is_lost: bool) -> PlannedInstance:
    spot, gone_at = occupant.spot, 0.0 if is_lost else None
    ready_at = math.inf if service or (occupant.is_busy and not is_lost) else 0.0
    return PlannedInstance(spot.profile, spot.start, spot.span, None, ready_at, gone_at, gone_at, (), service)


def _made(spot: Spot, service: str | None) -> PlannedInstance:
    create_at, ready_at = None if spot == WHOLE_CARD else 0.0, math.inf if service else 0.0
    return PlannedInstance(spot.profile, spot.start, spot.span, create_at, ready_at, None, None, (), service)
