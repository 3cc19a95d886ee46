"""Profiling: a batch of trials, each task on each size in turn, and the node's cache of what they measured."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....core.host import Host
from ....core.shapes import Nullable, require_shape
from ....core.store import STATE_DIR, StateFile
from ....hardware.gpu.catalogue import current_key
from ....hardware.gpu.model import WHOLE, Gpu
from ..member_answer import IMPOSSIBLE, Timings
from ..plans.plan import GpuPlan, PlannedInstance, Run
from ..plans.speedups import is_impossible
from . import learning
from .batch import BATCHES, Batch
from .events import CREATE, DESTROY, Attempt
from .progress import DONE, FAILED, Assignment, BatchSettings, Progress
from .specs import TRIAL_VARIABLE, TaskSpec

CACHE = StateFile("timings")
CACHE_SHAPE = {"tasks": {str: {str: {str: Nullable(float)}}}, "delays": {str: {str: (float, float)}}}
CACHE_LOCK = f"{STATE_DIR}/{BATCHES}/.timings.lock"
# The runner makes only instances that have a task, so this one is given to those that are just to be timed.
NOTHING = TaskSpec(command=("true",), dir="/")


def load(store: Host) -> Timings:
    with CACHE.parsing("the cache of profiled times", "Move the file aside. Tasks are then profiled again."):
        require_shape(fields := CACHE.load(store) or {"tasks": {}, "delays": {}}, CACHE_SHAPE)
        stored = Timings(**fields)
        return Timings(_by_current_key(stored.tasks), _by_current_key(stored.delays))


def _by_current_key(by_model: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A card's times are stored under the driver's name for it until the catalogue knows it."""
    merged: dict[str, dict[str, Any]] = {}
    for model in sorted(by_model, key=lambda model: model == current_key(model)):
        merged.setdefault(current_key(model), {}).update(by_model[model])
    return merged


def trial_name(name: str, profile: str) -> str:
    return f"{name}@{profile}"


def trials(
    gpu: Gpu, wanted: Mapping[str, tuple[TaskSpec, Sequence[str]]], also: Iterable[str], settings: BatchSettings
) -> tuple[Assignment, dict[str, TaskSpec]]:
    """`wanted` has the profiles to try each task on, and `also` those to time even with no task.

    All instances start at the first slice, so no two trials disturb each other.
    """
    specs: dict[str, dict[str, TaskSpec]] = {}
    for name, (spec, profiles) in wanted.items():
        for profile in profiles:
            specs.setdefault(profile, {})[trial_name(name, profile)] = spec
    for profile in also:
        specs.setdefault(profile, {trial_name("", profile): replace(NOTHING, login=settings.log_user or "0")})
    shapes = {WHOLE: (0, 1), **{each.name: (each.starts[0], each.memory_slices) for each in gpu.model.profiles}}
    instances = tuple(
        PlannedInstance(profile, *shape, None, 0.0, None, None, tuple(Run(name, 0.0, 0.0) for name in specs[profile]))
        for profile, shape in sorted(shapes.items(), key=lambda shape: (shape[1][1], shape[0]))
        if profile in specs
    )
    slices = max((each.slices.stop for each in instances), default=1)
    plan = GpuPlan("", gpu.index, gpu.model.key, gpu.uuid, slices, instances)
    assignment = Assignment((plan,), {}, settings._replace(profiling=True))
    return assignment, {name: spec for each in specs.values() for name, spec in each.items()}


def cache_results(batch: Batch) -> None:
    """Keep what a batch has measured. A task that failed every trial is broken, so it is not cached."""
    progress = batch.progress
    if not progress.assignment.settings.profiling:
        learning.remember(batch)
        return
    model = current_key(progress.assignment.gpus[0].model)
    took = {(each.action, each.place.profile): round(each.at - each.began, 3) for each in progress.changes}
    with batch.store.lock(float("inf"), CACHE_LOCK):
        cache = load(batch.store)
        known = cache.tasks.setdefault(model, {})
        for content, results in _results(progress).items():
            known[content] = _merged(known.get(content, {}), results)
            if not any(known[content].values()):
                del known[content]
        for action, profile in took:
            if action == DESTROY and (CREATE, profile) in took:
                cache.delays.setdefault(model, {})[profile] = [took[CREATE, profile], took[DESTROY, profile]]
        CACHE.save(batch.store, cache._asdict())


def doubts(batch: Batch, again: str = "run `farfleet profile --again`") -> Iterator[str]:
    """Yield a warning for each task whose trials `cache_results` did not believe. `again` says how to repeat them."""
    if not batch.progress.assignment.settings.profiling:
        return
    known = load(batch.store).tasks.get(current_key(batch.progress.assignment.gpus[0].model), {})
    for content, results in _results(batch.progress).items():
        doubted = [(each, took) for each, took in results if each.place.profile + IMPOSSIBLE in known.get(content, ())]
        if doubted:
            times = ", ".join(f"{took} s on {each.place.profile}" for each, took in doubted)
            yield (
                f"Task {doubted[0][0].name.rpartition('@')[0]} took {times}, an impossible speed-up over its earlier"
                " trials, so no time is recorded there. It may have resumed from a checkpoint: make it start afresh"
                f" where {TRIAL_VARIABLE} is set, and {again}."
            )


def _results(progress: Progress) -> dict[str, list[tuple[Attempt, float | None]]]:
    """Return each task's trials in the order that they ran, with None as the time of one that failed."""
    ended = ((record.last, record) for record in map(progress.records.__getitem__, progress.assignment.places()))
    tried = [(each, record) for each, record in ended if each and record.status in (DONE, FAILED)]
    results: dict[str, list[tuple[Attempt, float | None]]] = {}
    for attempt, record in sorted(tried, key=lambda pair: pair[0].started):
        if attempt.name != trial_name("", attempt.place.profile):
            seconds = learning.seconds_of(attempt) if record.status == DONE else None
            results.setdefault(record.content, []).append((attempt, seconds))
    return results


def _merged(
    cached: Mapping[str, float | None], results: Sequence[tuple[Attempt, float | None]]
) -> dict[str, float | None]:
    """Once a trial has found its work done, so have those after it. Their sizes keep any time that they had."""
    tried = {attempt.place.profile for attempt, _ in results}
    merged = {name: took for name, took in cached.items() if name.removesuffix(IMPOSSIBLE) not in tried}
    earlier, has_resumed = [(name, took) for name, took in merged.items() if took], False
    for attempt, seconds in results:
        profile = attempt.place.profile
        if seconds and (has_resumed or is_impossible(profile, seconds, earlier)):
            has_resumed, merged[profile + IMPOSSIBLE] = True, None
            merged.update({profile: cached[profile]} if cached.get(profile) else {})
        else:
            merged[profile] = seconds
            earlier += [(profile, seconds)] if seconds else []
    return merged
