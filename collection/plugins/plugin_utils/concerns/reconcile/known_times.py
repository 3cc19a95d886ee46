"""What nodes have measured of a manifest's tasks, in trials and in real runs, and the times to plan with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

from ....module_utils.concerns.reconcile.member_answer import IMPOSSIBLE, FinishedRun, TrialTimes
from ....module_utils.concerns.reconcile.plans.speedups import is_impossible
from ....module_utils.concerns.reconcile.runner.specs import TaskSpec
from ....module_utils.hardware.gpu.model import WHOLE, GpuModel
from ...inputs.manifest import Task
from ...planner.guesses import anchored, guess, with_guesses
from ...planner.inputs import PoolGpu
from ...planner.sizes import is_fixed_on, measured_times, resolve_sizes, size_name, sizes_to_try
from .workload import needs_trials, spec_of

# By GPU model and then profile. None where a trial failed.
Measured = Mapping[str, Mapping[str, float | None]]


@dataclass(frozen=True)
class NodeTimes:
    """One node's measurements. `key` is what their fingerprints are made with."""

    key: str = field(repr=False)
    trials: TrialTimes
    runs: Sequence[FinishedRun]


def trial_spec(task: Task, spec: Callable[[Task], TaskSpec] = spec_of) -> TaskSpec:
    """A trial has a fingerprint of its own even with the task's command, so its time never passes for the task's."""
    return replace(spec(task), command=task.trial.command, script="trial") if task.trial else spec(task)


class KnownTimes:
    """`tasks` are all those of the manifest, because a sweep's tasks share their times."""

    def __init__(
        self, tasks: Sequence[Task], nodes: Sequence[NodeTimes], spec: Callable[[Task], TaskSpec] = spec_of
    ) -> None:
        self._tasks, self._nodes, self._spec = {task.name: task for task in tasks}, nodes, spec
        self._sweeps: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            if task.sweep:
                self._sweeps[task.sweep].append(task)
        self._trials: dict[str, dict[str, dict[str, float | None]]] = {}
        self._stand_ins: dict[tuple[str, str], Task] = {}

    def stand_in(self, task: Task, model: str) -> Task:
        """Return the task that is profiled for this one: in a sweep, the one with most results, or else the first."""
        if task.sweep and (task.sweep, model) not in self._stand_ins:
            tried = max(self._sweeps[task.sweep], key=lambda each: len(self._own_trials(each).get(model, ())))
            self._stand_ins[task.sweep, model] = tried
        return self._stand_ins[task.sweep, model] if task.sweep else task

    def tried(self, task: Task, model: str) -> dict[str, float | None]:
        """Return the task's times by its trials, by profile. A profile with no credible result is left out."""
        results, scale = self._results(task, model), task.trial.scale if task.trial else 1
        return {name: took and round(took * scale, 6) for name, took in results.items() if IMPOSSIBLE not in name}

    def impossible(self, task: Task, model: GpuModel) -> list[str]:
        """Return the profiles on which the last trial was too fast to believe."""
        return [name for name in sizes_to_try(task, model) if name + IMPOSSIBLE in self._results(task, model.key)]

    def untried(self, task: Task, model: GpuModel) -> list[str]:
        results = self._results(task, model.key)
        return [name for name in sizes_to_try(task, model) if results.keys().isdisjoint([name, name + IMPOSSIBLE])]

    def has_trial_times(self, task: Task, models: Iterable[GpuModel]) -> bool:
        return any(measured_times(task, model, self.tried(task, model.key)) for model in models)

    def measured(self) -> dict[str, Measured]:
        """Return each task's times that anything measured. A real run counts before a trial."""
        tried_on = {model for node in self._nodes for model in node.trials}

        def times_of(task: Task) -> Measured:
            ran = self._ran.get(task.name, {})
            # A sweep's real runs count before its one trial too, whichever of its tasks they were of.
            in_sweep = self._ran_in_sweep.get(task.sweep or "", {})
            found = {
                model: {
                    name: took for name, took in self.tried(task, model).items() if name not in in_sweep.get(model, ())
                }
                | ran.get(model, {})
                for model in sorted(tried_on.union(ran))
            }
            return {model: times for model, times in found.items() if times}

        return {name: times for name, task in self._tasks.items() if (times := times_of(task))}

    def estimated(self, gpus: Sequence[PoolGpu]) -> dict[str, Task]:
        """Return every task with times to plan by. A table of the manifest is replaced only if it is rough."""
        models = list(dict.fromkeys(gpu.model for gpu in gpus))
        guessed = with_guesses([self.informed(task, models) for task in self._tasks.values()], gpus)
        return {task.name: self._corrected(task, models) for task in guessed}

    def informed(self, task: Task, models: Sequence[GpuModel]) -> Task:
        """Give a task its trials' times or, if it has none, the figure that real runs point to."""
        if task.is_timed and not task.rough_seconds:
            return task
        if needs_trials(task):
            tables = {model.key: measured_times(task, model, self.tried(task, model.key)) for model in models}
            if tables := {key: times for key, times in tables.items() if times}:
                # It gets no guess for another model, since every trial may have failed there.
                return replace(task, seconds=tables, rough_seconds=None)
        for ran in reversed(self._lessons(task)):
            parts = ((guess(task, model, 1.0), _by_size(ran, model)) for model in models)
            if figures := [took / part[size] for part, real in parts for size, took in real.items() if size in part]:
                return replace(task, rough_seconds=median(figures))
        return task

    def _corrected(self, task: Task, models: Sequence[GpuModel]) -> Task:
        """Put real runs in the place of guesses, rough times, and trials that were shortened or were another task's."""
        written = self._tasks[task.name]
        is_inexact = task.is_guess or written.rough_models or (not written.is_timed and (task.trial or task.sweep))
        if not is_inexact or not self._lessons(task):
            return task
        seconds, is_guess = dict(task.seconds), False
        for model in (each for each in models if each.key in seconds and not is_fixed_on(written, each)):
            guessed = set(resolve_sizes(seconds[model.key], task.memory_gb, model).values())
            for ran in self._lessons(task):
                seconds[model.key] = anchored(seconds[model.key], real := _by_size(ran, model))
                guessed -= real.keys()
            is_guess |= task.is_guess and bool(guessed)
        return replace(task, seconds=seconds, is_guess=is_guess)

    def _lessons(self, task: Task) -> list[Mapping[str, Mapping[str, float]]]:
        """Return the times of the sweep's real runs, and then those of the task's own."""
        return [each for each in (self._ran_in_sweep.get(task.sweep or ""), self._ran.get(task.name)) if each]

    def _results(self, task: Task, model: str) -> Mapping[str, float | None]:
        return self._own_trials(self.stand_in(task, model)).get(model, {})

    def _own_trials(self, task: Task) -> dict[str, dict[str, float | None]]:
        if task.name not in self._trials:
            found = self._trials[task.name] = {}
            for node in (each for each in self._nodes if each.trials):
                content = trial_spec(task, self._spec).fingerprint(node.key).content
                for model in (each for each in node.trials if content in node.trials[each]):
                    found.setdefault(model, {}).update(node.trials[model][content])
        return self._trials[task.name]

    @cached_property
    def _runs(self) -> dict[str, list[FinishedRun]]:
        """By task, the runs of its present form, oldest first."""
        found = defaultdict(list)
        for node in self._nodes:
            names = {run.name for run in node.runs}.intersection(self._tasks)
            contents = {name: self._spec(self._tasks[name]).fingerprint(node.key).content for name in names}
            for run in (each for each in node.runs if contents.get(each.name) == each.content):
                found[run.name].append(run)
        return {name: sorted(runs, key=lambda run: run.ended) for name, runs in found.items()}

    @cached_property
    def _ran(self) -> dict[str, dict[str, dict[str, float]]]:
        return {name: _medians(self._credible(self._tasks[name], runs)) for name, runs in self._runs.items()}

    def _credible(self, task: Task, runs: Sequence[FinishedRun]) -> Iterable[tuple[str, str, float]]:
        """Leave out a run that found its work done, by an earlier run or by a trial."""
        trials = {} if task.trial else self._own_trials(task)
        earlier = {model: [(name, took) for name, took in times.items() if took] for model, times in trials.items()}
        for run in runs:
            if not is_impossible(run.profile, run.seconds, before := earlier.setdefault(run.model, [])):
                before.append((run.profile, run.seconds))
                yield run.model, run.profile, run.seconds

    @cached_property
    def _ran_in_sweep(self) -> dict[str, dict[str, dict[str, float]]]:
        """Until one of its tasks has run, a sweep goes by those that it once had, unless it has been edited since."""
        former = defaultdict(list)
        for run in (run for node in self._nodes for run in node.runs):
            former[run.sweep].append(run)
        found = {}
        for sweep, tasks in self._sweeps.items():
            tables = (table for task in tasks for table in self._ran.get(task.name, {}).items())
            times = [(model, profile, took) for model, each in tables for profile, took in each.items()]
            if not times and not any(run.name in self._tasks for run in former[sweep]):
                times = [(run.model, run.profile, run.seconds) for run in former[sweep]]
            found[sweep] = _medians(times)
        return found


def _medians(times: Iterable[tuple[str, str, float]]) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, list[float]]] = {}
    for model, profile, seconds in times:
        found.setdefault(model, {}).setdefault(profile, []).append(seconds)
    return {model: {name: round(median(each), 3) for name, each in table.items()} for model, table in found.items()}


def _by_size(ran: Mapping[str, Mapping[str, float]], model: GpuModel) -> dict[str, float]:
    """A run on the whole card stands for the largest instance."""
    largest = f"{max(each.compute_slices for each in model.profiles)}g" if model.profiles else WHOLE
    return {largest if name == WHOLE else size_name(name): took for name, took in ran.get(model.key, {}).items()}
