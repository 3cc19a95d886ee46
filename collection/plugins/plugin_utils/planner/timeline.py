"""Orders one GPU's creations and destructions, which it does one at a time, and times them."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from .cards import Card

# A slot, and whether its instance is destroyed rather than created.
Operation = tuple[int, bool]


class Lifetime(NamedTuple):
    create_at: float | None
    ready_at: float
    destroy_at: float | None = None


def _dependencies(card: Card, order: Sequence[int]) -> tuple[dict[int, list[int]], dict[int, int]]:
    """Return, for each slot, those that take its memory slices next, and how many must be destroyed before it."""
    slots = card.slots
    successors: dict[int, list[int]] = {at: [] for at in order}
    blockers = dict.fromkeys(order, 0)
    for position, at in enumerate(order):
        wanted = slots[at].mask
        for earlier in reversed(order[:position]):
            if slots[earlier].mask & wanted:
                wanted &= ~slots[earlier].mask
                successors[earlier].append(at)
                blockers[at] += 1
    return successors, blockers


def dispatch(card: Card, loads: Mapping[int, float], large_first: bool) -> tuple[dict[int, float], list[Operation]]:
    """Return when each loaded slot ends, and the operations. The one that holds up the most work goes first."""
    slots = card.slots
    order = [*card.standing, *(at for at in sorted(loads, reverse=not large_first) if not slots[at].standing)]
    successors, blockers = _dependencies(card, order)
    # The seconds of work that remain once a slot's creation, or its destruction, begins.
    from_creation: dict[int, float] = {}
    from_destruction: dict[int, float] = {}
    for at in reversed(order):
        later = successors[at]
        from_destruction[at] = slots[at].destroy + max(from_creation[each] for each in later) if later else 0.0
        from_creation[at] = slots[at].create + loads.get(at, 0.0) + from_destruction[at]

    ends: dict[int, float] = {}
    coming: list[tuple[float, float, int, bool]] = []
    waiting: list[tuple[float, int, bool]] = []

    def run_tasks(at: int, ready: float) -> None:
        if at in loads:
            ready = ends[at] = ready + loads[at]
        if successors[at]:
            heappush(coming, (ready, -from_destruction[at], at, True))

    for at in order:
        if slots[at].standing:
            run_tasks(at, slots[at].release)
        elif not blockers[at]:
            heappush(coming, (slots[at].release, -from_creation[at], at, False))
    clock, operations = 0.0, []
    while coming or waiting:
        if not waiting:
            clock = max(clock, coming[0][0])
        while coming and coming[0][0] <= clock:
            heappush(waiting, heappop(coming)[1:])
        _, at, destroys = heappop(waiting)
        operations.append((at, destroys))
        if destroys:
            clock += slots[at].destroy
            for successor in successors[at]:
                blockers[successor] -= 1
                if not blockers[successor]:
                    heappush(coming, (slots[successor].release, -from_creation[successor], successor, False))
        else:
            clock += slots[at].create
            run_tasks(at, clock)
    return ends, operations


def quickest_order(card: Card, loads: Mapping[int, float], *, try_both: bool) -> tuple[float, list[Operation]]:
    """Return the end and the operations, in the order that suits the card or, if it ends sooner, the other."""
    ends, operations = dispatch(card, loads, card.large_first)
    end = max(ends.values(), default=0.0)
    if try_both and any(destroys for _, destroys in operations):
        ends, reversed_operations = dispatch(card, loads, not card.large_first)
        if max(ends.values()) < end - 1e-9:
            return max(ends.values()), reversed_operations
    return end, operations


def replay(card: Card, loads: Mapping[int, float], operations: Sequence[Operation]) -> dict[int, Lifetime]:
    """Do each operation as early as it can be done. The result is in order of creation."""
    lives = {
        at: Lifetime(None, card.slots[at].release) for at in sorted(card.standing, key=lambda at: card.slots[at].start)
    }
    clock = 0.0
    for at, destroys in operations:
        slot = card.slots[at]
        if destroys:
            clock = max(clock, lives[at].ready_at + loads.get(at, 0.0))
            lives[at] = lives[at]._replace(destroy_at=clock)
            clock += slot.destroy
        else:
            clock = max(clock, slot.release)
            lives[at] = Lifetime(clock, clock + slot.create)
            clock += slot.create
    return lives
