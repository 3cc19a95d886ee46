"""Profiling: a batch of trials, each task on each size in turn, and the node's cache of what they measured."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....core.host import Host
from ....core.store import STATE_DIR, StateFile
from ....hardware.gpu.model import WHOLE, Gpu
from .batch import BATCHES, Batch
from .progress import DONE, FAILED, Assignment, Settings
from .schedule import CREATE, DESTROY
from .specs import Spec

# `tasks` has seconds, or None for a failure, by model, content and profile; `delays` has the seconds to create and
# to destroy, by model and profile.
CACHE = StateFile("timings")
CACHE_LOCK = f"{STATE_DIR}/{BATCHES}/.timings.lock"
# Gives an instance that no task is tried on a reason to be made and timed.
NOTHING = Spec(command=("true",), dir="/")
SHORTEST = 0.001


def load(store: Host) -> dict[str, Any]:
    return {"tasks": {}, "delays": {}, **CACHE.load(store)}


def trial_name(name: str, profile: str) -> str:
    return f"{name}@{profile}"


def trials(
    gpu: Gpu, wanted: Mapping[str, tuple[Spec, Sequence[str]]], also: Iterable[str], settings: Settings
) -> tuple[Assignment, dict[str, Spec]]:
    """`wanted` has the profiles to try each task on, and `also` those to time even with no task.

    All instances start at the first slice, so no two trials disturb each other.
    """
    specs: dict[str, dict[str, Spec]] = {}
    for name, (spec, profiles) in wanted.items():
        for profile in profiles:
            specs.setdefault(profile, {})[trial_name(name, profile)] = spec
    for profile in also:
        specs.setdefault(profile, {trial_name("", profile): replace(NOTHING, login=settings.log_user or "0")})
    shapes = {WHOLE: (0, 1), **{each.name: (each.starts[0], each.memory_slices) for each in gpu.model.profiles}}
    instances: list[dict[str, Any]] = [
        {
            **{"profile": profile, "start": start, "span": span},
            **{"create_at": None, "ready_at": 0.0, "destroy_at": None, "gone_at": None},
            "tasks": [{"name": name, "start": 0.0, "end": 0.0} for name in specs[profile]],
        }
        for profile, (start, span) in sorted(shapes.items(), key=lambda shape: (shape[1][1], shape[0]))
        if profile in specs
    ]
    slices = max((each["start"] + each["span"] for each in instances), default=1)
    plan = {"node": "", "index": gpu.index, "model": gpu.model.key, "uuid": gpu.uuid, "slices": slices}
    assignment = Assignment([{**plan, "instances": instances}], {}, replace(settings, profiling=True))
    return assignment, {name: spec for each in specs.values() for name, spec in each.items()}


def harvest(batch: Batch) -> None:
    """Cache what a batch of trials has measured. A task that ran on no size is broken rather than too large."""
    progress = batch.progress
    if not progress.assignment.settings.profiling:
        return
    model, measured = progress.assignment.gpus[0]["model"], dict[str, dict[str, Any]]()
    for name, place in progress.assignment.places().items():
        record, attempt = progress.records[name], progress.records[name].last
        if attempt and attempt.ended and record.status in (DONE, FAILED) and name != trial_name("", place.profile):
            seconds = max(round(attempt.ended - attempt.started, 3), SHORTEST)
            measured.setdefault(record.content, {})[place.profile] = seconds if record.status == DONE else None
    took = {(each.action, each.place.profile): round(each.ended - each.began, 3) for each in progress.changes}
    with batch.store.lock(float("inf"), CACHE_LOCK):
        cache = load(batch.store)
        known = cache["tasks"].setdefault(model, {})
        for content, times in measured.items():
            known[content] = {**known.get(content, {}), **times}
            if not any(known[content].values()):
                del known[content]
        for action, profile in took:
            if action == DESTROY and (CREATE, profile) in took:
                cache["delays"].setdefault(model, {})[profile] = [took[CREATE, profile], took[DESTROY, profile]]
        CACHE.save(batch.store, cache)
