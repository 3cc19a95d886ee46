"""Which trials a manifest's tasks still need, and what those will cost."""

from collections.abc import Iterable, Mapping, Sequence

from ....module_utils.hardware.gpu.model import GpuModel
from ...inputs.manifest import Task
from ...planner.guesses import figure_of, guess
from ...planner.sizes import resolve_sizes, sizes_to_try, times_on
from ...summary.wording import counted, spoken
from .known_times import KnownTimes

# For each GPU model: the tasks to run, each with the profiles to run it on.
Wanted = Mapping[GpuModel, Sequence[tuple[Task, Sequence[str]]]]


def wanted_trials(
    known: KnownTimes, tasks: Sequence[Task], models: Iterable[GpuModel], *, again: bool = False
) -> Wanted:
    """One task of a sweep is tried for all of them."""
    wanted = {}
    for model in models:
        chosen = {each.name: each for each in (known.stand_in(task, model.key) for task in tasks)}.values()
        due = ((task, list(sizes_to_try(task, model)) if again else known.untried(task, model)) for task in chosen)
        if trials := [(task, profiles) for task, profiles in due if profiles]:
            wanted[model] = trials
    return wanted


def cost_in_words(known: KnownTimes, wanted: Wanted) -> str:
    """Return, for example, `15 trials, one at a time, about 2 h 10 min in all`."""
    trials = [
        (_length(known, task, model, profile), task.timeout and task.timeout * (task.retries + 1))
        for model, tasks in wanted.items()
        for task, profiles in tasks
        for profile in profiles
    ]
    lengths = [min(length, limit or length) for length, limit in trials if length]
    limits = [limit for _, limit in trials if limit]
    if len(lengths) == len(trials):
        length = f"about {spoken(sum(lengths))} in all"
    elif lengths:
        length = f"about {spoken(sum(lengths))} for {len(lengths):,} of them, and the rest of unknown length"
    else:
        length = "of unknown length"
    if len(lengths) < len(limits) == len(trials):
        length += f", at most {spoken(sum(limits))} in all by their timeouts"
    return f"{counted(len(trials), 'trial')}, one at a time, {length}"


def _length(known: KnownTimes, task: Task, model: GpuModel, profile: str) -> float | None:
    """Go by an earlier trial, else by the manifest's time for that size, else by the task's figure."""
    informed, size = known.informed(task, [model]), sizes_to_try(task, model)[profile]
    times, figure = times_on(informed, model), figure_of(informed)
    written = times.get(resolve_sizes(times, 0, model).get(profile, ""))
    seconds = known.tried(task, model.key).get(profile) or written or (figure and guess(task, model, figure)[size])
    return seconds / task.trial.scale if seconds and task.trial else seconds
