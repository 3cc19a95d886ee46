"""CP-SAT on small problems. It finds the last gains, tightens the bound and proves plans optimal."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .cards import Card
from .layouts import find_units
from .problem import Bounded, Problem, Timetable, makespan
from .solving import solve_sat
from .timeline import replay

_MOST_CHOICES = 250
_TICKS_PER_SECOND = 1_000_000


def tighten(problem: Problem, known: Bounded, work: float, *, static: bool) -> Bounded:
    """Return a schedule and a bound that are no worse. `work` is in CP-SAT's deterministic units."""
    choices = len(problem.tasks) * sum(len(card.tree.slots) for card in problem.cards)
    if known.optimal or choices > _MOST_CHOICES or not work:
        return known
    if static:
        return _Model(problem, known).with_one_layout().with_queue().solve(work)[0]
    known, solved = _Model(problem, known).solve(work)
    if known.optimal or not solved:
        return known
    queued, _ = _Model(problem, known).with_queue().solve(work)
    known = Bounded(queued.schedule, known.bound)
    if not queued.optimal:
        return known
    # The queue's model makes each instance at most once, so the proof must rule out plans that make one twice.
    repeated, _ = _Model(problem, known).with_a_repeat().solve(work)
    return repeated


class _Model:
    """Assigns tasks to slots so that every path's sum is under the known makespan. Times are rounded down."""

    def __init__(self, problem: Problem, known: Bounded) -> None:
        from ortools.sat.python import cp_model

        self.problem, self.known = problem, known
        self.model: Any = cp_model.CpModel()
        slots = [slot for card in problem.cards for slot in card.slots]
        durations = [
            *problem.times.flat,
            *(time for slot in slots for time in (slot.create, slot.destroy, slot.release)),
        ]
        self.tick = 1
        self.tick = math.gcd(*(self._ticks(time) for time in durations if math.isfinite(time))) or 1
        self.limit = self._ticks(makespan(known.schedule))
        self.end = self.model.new_int_var(0, max(self.limit - 1, 0), "")
        self.model.minimize(self.end)
        # All by GPU and slot.
        self.runs: dict[tuple[int, int], dict[int, Any]] = {}
        self.used: dict[tuple[int, int], Any] = {}
        self.loads: dict[tuple[int, int], Any] = {}
        self.repeats: dict[tuple[int, int], Any] = {}
        # For each GPU, its operations with whether and when they are done.
        self.queues: list[list[tuple[int, bool, Any, Any]]] = []
        for gpu, card in enumerate(problem.cards):
            for at in card.tree.slots:
                self._add_slot(gpu, at)
        for task in range(len(problem.tasks)):
            self.model.add_exactly_one(runs[task] for runs in self.runs.values() if task in runs)

    def _ticks(self, seconds: float) -> int:
        return math.floor(seconds * _TICKS_PER_SECOND + 1e-3) // self.tick

    def _add_slot(self, gpu: int, at: int) -> None:
        times = self.problem.times[:, self.problem.cards[gpu].slots[at].column]
        fitting = np.flatnonzero(times <= makespan(self.known.schedule)).tolist()
        runs = self.runs[gpu, at] = {task: self.model.new_bool_var("") for task in fitting}
        used = self.used[gpu, at] = self.model.new_bool_var("")
        self.model.add_bool_or([~used, *runs.values()])
        for run in runs.values():
            self.model.add_implication(run, used)
        self.loads[gpu, at] = sum(self._ticks(times[task]) * run for task, run in runs.items())

    def _add_paths(self) -> None:
        for gpu, card in enumerate(self.problem.cards):
            for path, release in card.tree.paths:
                total = -max(self._ticks(card.slots[at].destroy) for at in path)
                for at in sorted(path):
                    charge = self._ticks(card.slots[at].create) + self._ticks(card.slots[at].destroy)
                    total += self.loads[gpu, at] + charge * (self.used[gpu, at] + self.repeats.get((gpu, at), 0))
                self.model.add(total <= self.end)
                # A path that is released late may be left unused.
                for at in sorted(path) if release else ():
                    self.model.add(self._ticks(release) + total <= self.end).only_enforce_if(self.used[gpu, at])

    def with_one_layout(self) -> _Model:
        for gpu, card in enumerate(self.problem.cards):
            for path, _ in card.tree.paths:
                self.model.add_at_most_one(self.used[gpu, at] for at in sorted(path))
        for unit in find_units(self.problem):
            if self.problem.gpus[unit.gpus[0]].strategy == "single":
                chosen = [self.model.new_bool_var("") for _ in unit.choices]
                self.model.add_exactly_one(chosen)
                for position, gpu in enumerate(unit.gpus):
                    for at in self.problem.cards[gpu].tree.slots:
                        pairs = zip(chosen, unit.choices, strict=True)
                        offering = [flag for flag, choice in pairs if at in choice[position].slots]
                        self.model.add_bool_or([~self.used[gpu, at], *offering])
        return self

    def with_a_repeat(self) -> _Model:
        for (gpu, at), runs in self.runs.items():
            repeat = self.repeats[gpu, at] = self.model.new_bool_var("")
            self.model.add(sum(runs.values()) >= (1 if self.problem.cards[gpu].slots[at].standing else 2) * repeat)
        self.model.add_exactly_one(self.repeats.values())
        return self

    def with_queue(self) -> _Model:
        for gpu, card in enumerate(self.problem.cards):
            self._add_queue(gpu, card)
        return self

    def _add_queue(self, gpu: int, card: Card) -> None:
        model, never = self.model, self.limit + 1
        queue, operations = [], []
        holders = defaultdict(list)
        for at in sorted({*card.tree.slots, *card.standing}):
            slot = card.slots[at]
            release = self._ticks(min(slot.release, 2 * makespan(self.known.schedule)))
            create, destroy = self._ticks(slot.create), self._ticks(slot.destroy)
            create_at, destroy_at, held_for = (model.new_int_var(0, never, "") for _ in range(3))
            gone_at, destroyed = model.new_int_var(0, never, ""), model.new_bool_var("")
            exists = True if slot.standing else self.used[gpu, at]
            if slot.standing:
                model.add(create_at == 0)
            else:
                model.add(create_at >= release).only_enforce_if(exists)
                model.add_implication(destroyed, exists)
                queue.append(model.new_optional_fixed_size_interval_var(create_at, create, exists, ""))
                operations.append((at, False, exists, create_at))
            done_at = (release if slot.standing else create_at + create) + self.loads.get((gpu, at), 0)
            if (gpu, at) in self.used:
                model.add(done_at <= self.end).only_enforce_if(self.used[gpu, at])
            model.add(destroy_at >= done_at).only_enforce_if(destroyed)
            model.add(gone_at == destroy_at + destroy).only_enforce_if(destroyed)
            model.add(gone_at == never).only_enforce_if(~destroyed)
            queue.append(model.new_optional_fixed_size_interval_var(destroy_at, destroy, destroyed, ""))
            operations.append((at, True, destroyed, destroy_at))
            life = model.new_optional_interval_var(create_at, held_for, gone_at, exists, "")
            for memory_slice in range(len(card.releases)):
                if slot.mask >> memory_slice & 1:
                    holders[memory_slice].append(life)
        for intervals in (queue, *holders.values()):
            model.add_no_overlap(intervals)
        self.queues.append(operations)

    def solve(self, work: float) -> tuple[Bounded, bool]:
        """Also return whether the search was complete."""
        from ortools.sat.python import cp_model

        self._add_paths()
        status, solver = solve_sat(self.model, work)
        schedule, ticks = self.known.schedule, 0.0
        if status == cp_model.INFEASIBLE:
            ticks = self.limit
        elif status != cp_model.MODEL_INVALID:
            ticks = min(solver.best_objective_bound, self.limit)
        if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            schedule = min(schedule, [self._timetable(solver, gpu) for gpu in range(len(schedule))], key=makespan)
        bound = max(self.known.bound, ticks * self.tick / _TICKS_PER_SECOND)
        return Bounded(schedule, bound), status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)

    def _timetable(self, solver: Any, gpu: int) -> Timetable:
        card = self.problem.cards[gpu]
        slot_of = {task: at for at in card.tree.slots for task, run in self.runs[gpu, at].items() if solver.value(run)}
        usual = self.problem.timetable(card.tree, slot_of)
        if not self.queues:
            return usual
        done = [
            (solver.value(time), at, destroys) for at, destroys, flag, time in self.queues[gpu] if solver.value(flag)
        ]
        operations = _needed(card, [(at, destroys) for _, at, destroys in sorted(done)])
        loads = self.problem.loads(card, slot_of)
        lives = replay(card, loads, operations)
        end = max((lives[at].ready_at + load for at, load in loads.items()), default=0.0)
        return usual if usual.end <= end + 1e-9 else Timetable(card.tree, slot_of, end, operations)


def _needed(card: Card, operations: Sequence[tuple[int, bool]]) -> list[tuple[int, bool]]:
    """Drop each destruction whose slices no later instance needs."""
    return [
        (at, destroys)
        for position, (at, destroys) in enumerate(operations)
        if not destroys
        or any(card.slots[later].mask & card.slots[at].mask for later, also in operations[position:] if not also)
    ]
