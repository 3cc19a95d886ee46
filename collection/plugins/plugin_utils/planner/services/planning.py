"""Plans services: touch nothing busy, meet the demand, destroy the least, and use the fewest GPUs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, ServiceFigures
from ...inputs.manifest import Service
from ...inputs.schemas import require_none
from ..inputs import NodeState, PlanOptions, PoolGpu
from . import margins
from .assignment import assign, cost_of
from .choices import Chooser, Offer, Unit, with_offers
from .devices import device_of, distinct, misfits, worths
from .integer_model import IntegerModel, Terms
from .openings import Opening, drop_surplus, fill_openings, replicas_in
from .pool import Need, Pool, Replica, occupants_of, pin_replicas
from .programme import Programme, Solution
from .shortage import needs_drain, too_small

# How often margins are tried, before the slower programme that counts replicas zone by zone.
MARGIN_ROUNDS = 12
# Rounding may miss the fewest GPUs by about this part, so a smaller saving is no reason to move replicas.
SLIGHT_SAVING = 0.02


class ServicePlan(NamedTuple):
    figures: ServiceFigures
    # One for each GPU that the planner was given, in that order.
    gpus: tuple[GpuPlan, ...]

    def bounded_as(self, free: "ServicePlan") -> "ServicePlan":
        """For a plan that was made under further conditions. Only the bounds of the `free` one hold without those."""
        own, bound = self.figures, min(free.figures.lower_bound, self.figures.gpus)
        figures = own._replace(
            lower_bound=bound,
            would_free=min(free.figures.would_free, own.gpus - bound),
            destroyed_bound=min(free.figures.destroyed_bound, own.destroyed),
        )
        return ServicePlan(figures, self.gpus)


def plan_services(
    services: Sequence[Service],
    gpus: Sequence[PoolGpu],
    options: PlanOptions,
    nodes: Mapping[str, NodeState] | None = None,
    settled: Sequence[Replica] = (),
    where: str = "",
) -> ServicePlan:
    """`settled` are the replicas on hosts that are not planned for.

    Raises InvalidInput if the demand does not fit, and Refused if it needs a drain that is not allowed.
    """
    kinds = distinct(gpus)
    needs = [
        Need(each, worths(each, kinds), tuple(replica for replica in settled if replica.service == each.name))
        for each in sorted(services, key=lambda each: each.name)
    ]
    require_none(misfits([need.service for need in needs if need.shortfall()], gpus))
    states = {gpu.node: (nodes or {}).get(gpu.node, NodeState()) for gpu in gpus}
    pool = Pool([need for need in needs if need.worths], gpus, list(map(occupants_of, gpus)), states, options.effort)
    chooser = Chooser({device for need in needs for device in need.worths})
    for attempt, drainable in _attempts(pool):
        if plan := _Attempt(attempt, chooser, chooser.units(attempt, drainable), options).solve():
            if all(states[node].may_drain for node in plan.figures.drained):
                return _without_needless_moves(plan, attempt, chooser, options)
            raise needs_drain(pool, chooser, plan.figures.drained, where)
    raise too_small(pool, chooser, where)


def _without_needless_moves(plan: ServicePlan, pool: Pool, chooser: Chooser, options: PlanOptions) -> ServicePlan:
    """Return a plan that leaves the idle replicas where they are, if it is about as good."""
    figures, staying = plan.figures, pin_replicas(pool, busy=False)
    kept = (
        (each.service, each.spot.start, gpu)
        for own, gpu in zip(staying.occupants, plan.gpus, strict=True)
        for each in own
        if each.is_pinned
    )
    has_moves = any(
        all((each.service, each.start) != (name, start) for each in gpu.replicas) for name, start, gpu in kept
    )
    if not has_moves or not (other := _Attempt(staying, chooser, chooser.units(staying, ()), options).solve()):
        return plan
    own = other.figures
    if own.gpus > figures.gpus * (1 + SLIGHT_SAVING) or (own.destroyed, len(own.disrupted)) > (
        figures.destroyed,
        len(figures.disrupted),
    ):
        return plan
    return other.bounded_as(plan)


def _attempts(pool: Pool) -> Iterator[tuple[Pool, Collection[str]]]:
    """Each may do more than the one before: rename busy replicas, drain where that is allowed, drain anywhere."""
    pinned = pin_replicas(pool, busy=True)
    yield pinned, ()
    if pinned.occupants != pool.occupants:
        yield pool, ()
    working = {gpu.node for gpu, own in pool.cards() if any(each.is_busy for each in own)}
    working |= {node for node, state in pool.nodes.items() if state.has_work}
    allowed = {node for node in working if pool.nodes[node].may_drain}
    light = {node for node in working if pool.nodes[node].has_only_cpu_work}
    for drainable in dict.fromkeys(map(frozenset, [allowed & light, allowed, allowed | light, working])):
        if drainable:
            yield pool, drainable


class _Answer(NamedTuple):
    """A solved programme, and the two of its aims whose bounds a plan gives."""

    pool: Pool
    model: IntegerModel
    gpus: Terms
    destroyed: Terms
    solution: Solution
    openings: Sequence[Opening]


@dataclass(frozen=True)
class _Attempt:
    pool: Pool
    chooser: Chooser
    units: Sequence[Unit]
    options: PlanOptions

    def solve(self) -> ServicePlan | None:
        # Most changes need to destroy nothing, and that is a far smaller programme.
        harmless = with_offers(self.units, lambda offer: None if offer.cost.disrupts else offer)
        has_choice = any(len(one.offers) < len(other.offers) for one, other in zip(harmless, self.units, strict=True))
        if not self.options.fewest_gpus and (plan := self._plan(harmless, is_fewest=not has_choice)):
            return plan
        if self.options.fewest_gpus or has_choice:
            return self._plan(self.units, is_fewest=self.options.fewest_gpus)
        return None

    def _plan(self, units: Sequence[Unit], *, is_fewest: bool) -> ServicePlan | None:
        """`is_fewest` says that no other choice among all the pool's offers would use fewer GPUs."""
        pool = self.pool
        answer = (self._with_margins(units) if pool.is_cautious else None) or self._answer(pool, units)
        if not answer:
            return None
        drop_surplus(answer.openings, pool.needs)
        plans = assign(pool, self.chooser, units, answer.solution, answer.openings)
        costs = [cost_of(plan, own, pool.nodes[plan.node]) for plan, own in zip(plans, pool.occupants, strict=True)]
        used, lost = sum(cost.gpus for cost in costs), sum(cost.destroyed for cost in costs)
        fewest, bound = (used, answer.model.bound(answer.gpus)) if is_fewest else self._fewest_gpus(answer.pool, used)
        if is_cautious := answer.pool.is_cautious:
            programme = self._whatever_is_destroyed(margins.relaxed(pool))
            bound = programme.model.bound(programme.cost(lambda cost: cost.gpus))
        working = sum(any(each.is_busy for each in own) for own in pool.occupants)
        figures = ServiceFigures(
            gpus=working + used,
            lower_bound=working + min(bound, used),
            would_free=max(used - fewest, 0),
            destroyed=lost,
            destroyed_bound=min(answer.model.bound(answer.destroyed), lost) if lost and not is_cautious else 0,
            disrupted=tuple(sorted({plan.node for plan, cost in zip(plans, costs, strict=True) if cost.disrupts})),
            drained=tuple(sorted({plan.node for plan, cost in zip(plans, costs, strict=True) if cost.drains})),
        )
        return ServicePlan(figures, plans)

    def _with_margins(self, units: Sequence[Unit]) -> _Answer | None:
        pool = margins.with_first_margins(self.pool)
        for _ in range(MARGIN_ROUNDS):
            if answer := self._answer(pool, units):
                replicas = replicas_in(answer.openings, pool.needs)
                if not any(need.shortfall(replicas[need.service.name]) for need in pool.needs):
                    return answer
                wider = margins.with_wider_margins(pool, replicas)
            elif Programme(margins.relaxed(self.pool), units).model.may_have_answer():
                wider = margins.with_larger_shares(pool)
            else:
                break
            if wider.needs == pool.needs:
                break
            pool = wider
        return None

    def _answer(self, pool: Pool, units: Sequence[Unit]) -> _Answer | None:
        programme = Programme(pool, units)
        gpus, destroyed = programme.cost(lambda cost: cost.gpus), programme.cost(lambda cost: cost.destroyed)
        change = [destroyed, programme.nodes_where(lambda cost: cost.disrupts)]
        aims = [*programme.disturbance(), *([gpus, *change] if self.options.fewest_gpus else [*change, gpus])]
        former = Counter((str(each.service), device_of(gpu, each.spot.profile)) for gpu, each in pool.former_replicas())
        if not programme.model.minimise(aims, programme.upheaval(former)):
            return None
        solution = programme.solution()
        return _Answer(pool, programme.model, gpus, destroyed, solution, fill_openings(pool, units, solution))

    def _fewest_gpus(self, pool: Pool, at_most: int) -> tuple[int, int]:
        """Return the fewest idle GPUs that were found to suffice, whatever is destroyed, and a bound."""
        programme = self._whatever_is_destroyed(pool)
        gpus = programme.cost(lambda cost: cost.gpus)
        is_solved = programme.model.minimise([*programme.disturbance(), gpus])
        found = round(sum(programme.model.values[at] * count for at, count in gpus.items())) if is_solved else at_most
        return found, programme.model.bound(gpus)

    def _whatever_is_destroyed(self, pool: Pool) -> Programme:
        def costless(offer: Offer) -> Offer:
            return Offer(offer.devices, offer.cost._replace(destroyed=0, disrupts=False))

        return Programme(pool, with_offers(self.units, costless))
