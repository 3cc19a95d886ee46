"""Says why a pool cannot meet a demand. Each figure is for a plan that leaves all work running."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ....module_utils.core.errors import InvalidInput, Refused
from ..inputs import NodeState, PoolGpu
from . import margins
from .choices import Chooser
from .devices import distinct
from .pool import Need, Pool, occupants_of
from .programme import Programme

NAMED_SERVICES = 8
# Two, so that new GPUs alone can serve a service that has `spare`. No host has such a name.
NEW_NODES = ("\0first", "\0second")


def too_small(pool: Pool, chooser: Chooser, where: str) -> InvalidInput:
    short, is_proved = _what_is_short(pool, chooser)
    if not short:
        remedy = "The demand fills the pool almost exactly. Raise `effort`, add a GPU, or ask for less."
        return InvalidInput("the search for a layout of the services reached its limit", where=where, remedy=remedy)
    remedy = f"It would take {_more_gpus(pool, chooser)}. Add GPUs to the pool, or ask for less."
    verdict = "the demand does not fit" if is_proved else "the search found no layout, though one may exist"
    return InvalidInput(f"{verdict}: {short}", where=where, remedy=remedy)


def needs_drain(pool: Pool, chooser: Chooser, drained: Sequence[str], where: str) -> Refused:
    is_scheduled = all(pool.nodes[node].has_scheduler for node in drained)
    action = "Allow that with `farfleet_allow: [drain]`" if is_scheduled else "End the work that is in the way there"
    short, is_proved = _what_is_short(pool, chooser)
    nodes = ", ".join(drained)
    verdict = (
        f"Only a drain of {nodes} would make room" if is_proved else f"The search found room only by a drain of {nodes}"
    )
    return Refused(
        f"beside the running work, {short or 'the pool is all but full'}. {verdict}",
        where=where,
        remedy=f"{action}, or add {_more_gpus(pool, chooser)}. Nothing was changed.",
    )


def _what_is_short(pool: Pool, chooser: Chooser) -> tuple[str, bool]:
    """Serve all that can be, with every missing replica counted alike. Also say if it is proved that some must lack."""
    units = chooser.units(pool, ())
    programme = Programme(pool, units, may_fall_short=True)
    needs = {need.service.name: need for need in pool.needs}
    missing = {at: _fewest_replicas(needs[name]) for name, at in programme.shortfalls.items()}
    if not programme.model.minimise([missing]):
        return "", False
    if pool.is_cautious:
        is_proved = not Programme(margins.relaxed(pool), units).model.may_have_answer()
    else:
        is_proved = programme.model.bound(missing) > 0
    parts = {name: programme.model.values[at] for name, at in programme.shortfalls.items()}
    short = [_worded(needs[name], part) for name, part in parts.items() if part > 1e-7]
    more = [f"and {len(short) - NAMED_SERVICES:,} more services"] if short[NAMED_SERVICES:] else []
    return "; ".join([*short[:NAMED_SERVICES], *more]), is_proved


def _more_gpus(pool: Pool, chooser: Chooser) -> str:
    """New GPUs are empty, and of the kinds that the pool has."""
    kinds = [
        PoolGpu(node, 0, gpu.model, strategy=gpu.strategy, single_profile=gpu.single_profile)
        for node in NEW_NODES
        for gpu in distinct(pool.gpus)
    ]
    alone = (replace(pool, gpus=[gpu], occupants=[occupants_of(gpu)], nodes={gpu.node: NodeState()}) for gpu in kinds)
    programme = Programme(pool, chooser.units(pool, ()), extras=[chooser.units(each, ())[0] for each in alone])
    if not programme.model.minimise([{at: 1 for offers in programme.extras for at in offers.values()}]):
        return "more GPUs"
    counts: Counter[str] = Counter()
    for gpu, offers in zip(kinds, programme.extras, strict=True):
        counts[gpu.model.key] += round(sum(programme.model.values[at] for at in offers.values()))
    models = ", ".join(f"{count:,} {model}" if len(+counts) > 1 else model for model, count in (+counts).items())
    where = " on other nodes" if any(need.service.spare for need in pool.needs) else ""
    return f"{counts.total():,} more GPU{'s' * (counts.total() != 1)} ({models}){where}"


def _fewest_replicas(need: Need) -> float:
    return need.service.demand / max(worth.capacity for worth in need.worths.values())


def _worded(need: Need, part: float) -> str:
    service, short = need.service, part * need.service.demand
    if service.rate:
        amount = f"{short:,.6g} of its rate of {service.rate:,.6g}"
    else:
        amount = f"{math.ceil(short - 1e-6):,} of its {service.replicas:,} replicas"
    return f"service {service.name!r} lacks {amount}" + " after the loss of a node" * service.spare
