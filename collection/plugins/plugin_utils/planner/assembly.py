"""Turns a schedule into the plan's instances, with their times."""

from collections import defaultdict
from collections.abc import Sequence

from ...module_utils.concerns.reconcile.plans.plan import GpuPlan, PlannedInstance, Run
from .cards import Card
from .layouts import node_profiles, slots_of_profile, uniform_nodes
from .problem import Problem, Schedule, Timetable
from .timeline import Operation, replay


def assemble(problem: Problem, schedule: Schedule, *, static: bool) -> tuple[GpuPlan, ...]:
    uniform = _uniform_layouts(problem, schedule) if static else {}
    plans = []
    for at, timetable in enumerate(schedule):
        operations = list(timetable.operations)
        if at in uniform:
            operations += _complete(timetable.menu.card, operations, uniform[at])
        elif static and timetable.slot_of:
            operations += _fill_spare_slices(timetable.menu.card, operations)
        plans.append(_gpu_plan(problem, at, timetable, operations))
    return tuple(plans)


def _uniform_layouts(problem: Problem, schedule: Schedule) -> dict[int, list[int]]:
    """A node that got no task takes its first choice of profile."""
    layouts = {}
    for gpus in uniform_nodes(problem):
        used = [problem.cards[gpu].slots[at].profile for gpu in gpus for at in schedule[gpu].slot_of.values()]
        name = (used or node_profiles(problem, gpus))[0]
        layouts.update({gpu: slots_of_profile(problem.cards[gpu], name) for gpu in gpus})
    return layouts


def _left_standing(card: Card, operations: Sequence[Operation]) -> list[int]:
    made = [*card.standing, *(at for at, destroys in operations if not destroys)]
    return [at for at in made if (at, True) not in operations]


def _complete(card: Card, operations: Sequence[Operation], layout: Sequence[int]) -> list[Operation]:
    present = _left_standing(card, operations)
    return [(at, True) for at in present if at not in layout] + [(at, False) for at in layout if at not in present]


def _fill_spare_slices(card: Card, operations: Sequence[Operation]) -> list[Operation]:
    """Slices in no instance are lost to a scheduler, so give them the largest plain profiles that fit."""
    held = sum(card.slots[at].mask for at in _left_standing(card, operations))
    added = []
    for at in sorted(range(len(card.slots)), key=lambda at: (-card.slots[at].compute_slices, card.slots[at].span)):
        slot = card.slots[at]
        if not held & slot.mask and not slot.standing and slot.profile.endswith("gb"):
            held |= slot.mask
            added.append((at, False))
    return added


def _gpu_plan(problem: Problem, at: int, timetable: Timetable, operations: Sequence[Operation]) -> GpuPlan:
    gpu, card = problem.gpus[at], timetable.menu.card
    tasks_on = defaultdict(list)
    for task, number in sorted(timetable.slot_of.items()):
        tasks_on[number].append(task)
    instances = []
    for number, (create_at, ready_at, destroy_at) in replay(
        card, problem.loads(card, timetable.slot_of), operations
    ).items():
        slot, clock, runs = card.slots[number], ready_at, []
        ready_at = start = round(ready_at, 6)
        # Longest first, so that the tasks that are left when estimates prove wrong are short and easy to move.
        for task in sorted(tasks_on[number], key=lambda task: -problem.times.item(task, slot.column)):
            clock += problem.times.item(task, slot.column)
            runs.append(Run(problem.tasks[task].name, start, start := round(clock, 6)))
        instances.append(
            PlannedInstance(
                profile=slot.profile,
                start=slot.start,
                span=slot.span,
                create_at=None if create_at is None else round(create_at, 6),
                ready_at=ready_at,
                destroy_at=None if destroy_at is None else round(destroy_at, 6),
                gone_at=None if destroy_at is None else round(destroy_at + slot.destroy, 6),
                tasks=tuple(runs),
            )
        )
    return GpuPlan(gpu.node, gpu.index, gpu.model.key, gpu.uuid, len(card.releases), tuple(instances))
