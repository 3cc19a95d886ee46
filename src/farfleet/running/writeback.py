"""Writes measured times into a manifest, and keeps its comments and layout."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import current_key, model_named
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.known_times import Measured
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import (
    read_text,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Task, manifest_in
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.quantities import flag
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import OTHER_MODELS, ROUGH, model_identity
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import resolve_sizes, size_name
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import compact

from .taskfile import TaskFile

# From here on, a time is written as 1h10m.
_LONG_SECONDS = 600


def require_place_for_times(source: TaskFile, target: Path) -> None:
    """Call this before anything is measured."""
    if not source.is_manifest and target.resolve() == source.path.resolve():
        raise InvalidInput(
            "this format has no place for times", where=str(target), remedy="Write a manifest with --out FILE.yml."
        )
    if not target.resolve().parent.is_dir():
        raise InvalidInput(
            "its folder does not exist", where=str(target), remedy="Make the folder, or name another file."
        )


def write_times(source: TaskFile, times: Mapping[str, Measured], target: Path, *, rough: bool = False) -> None:
    """`times` is by task. The authors' format has no place for times, so it becomes a manifest.

    With `rough`, a task keeps the sizes and models that it could use and that were not measured.
    """
    text = read_text(source.path) if source.is_manifest else _as_manifest(source)
    before = manifest_in(text, source.path if source.is_manifest else Path("tasks.yml"))
    if before.tasks != source.tasks:
        remedy = "Give the command again. It reuses the times that it measured."
        raise FarfleetError("it was edited meanwhile, so no time is written", where=str(source.path), remedy=remedy)
    is_json = source.is_manifest and source.path.suffix.lower() == ".json"
    try:
        data, indent, offset = (json.loads(text, object_hook=CommentedMap), 0, 0) if is_json else _load(text)
    except YAMLError as error:
        raise _unsafe(source) from error
    timed = _update_all(data, source.tasks, times, rough=rough)
    as_json = is_json or target.suffix.lower() == ".json"
    written = json.dumps(data, indent=2, ensure_ascii=False) + "\n" if as_json else _dump(data, indent, offset, text)
    try:
        after = manifest_in(written, Path("tasks.json" if as_json else "tasks.yml"))
    except FarfleetError as error:
        raise _unsafe(source) from error
    if _without_times(after, timed) != _without_times(before, timed):
        raise _unsafe(source)
    write_atomically(target, (written.replace("\n", "\r\n") if "\r\n" in text else written).encode())


def _without_times(manifest: Manifest, names: set[str]) -> Manifest:
    def untimed(task: Task) -> Task:
        return replace(task, seconds={}, rough_seconds=None, rough_models=()) if task.name in names else task

    return replace(manifest, tasks=tuple(map(untimed, manifest.tasks)))


def _as_manifest(source: TaskFile) -> str:
    tasks = [{"name": task.name, "dir": task.dir, "command": list(task.command)} for task in source.tasks]
    return yaml.safe_dump({"version": 1, "tasks": tasks}, sort_keys=False, allow_unicode=True, default_flow_style=None)


class _Constructor(RoundTripConstructor):
    """ruamel.yaml would write `True` as `true`, which is another word in a command. So it is kept as text."""

    def construct_flag(self, node: Any) -> Any:
        return self.construct_yaml_sbool(node) if node.value.islower() else node.value


_Constructor.add_constructor("tag:yaml.org,2002:bool", _Constructor.construct_flag)


def _round_trip() -> YAML:
    editor = YAML()
    editor.Constructor = _Constructor
    editor.preserve_quotes, editor.width = True, 2**20
    return editor


def _load(text: str) -> tuple[Any, int | None, int | None]:
    text = text.replace("\r\n", "\n")
    _, indent, offset = load_yaml_guess_indent(text)
    return _round_trip().load(text), indent, offset


def _dump(data: Any, indent: int | None, offset: int | None, original: str) -> str:
    editor, written = _round_trip(), io.StringIO()
    editor.indent(sequence=indent or 2, offset=offset or 0)
    # ruamel.yaml drops what precedes the document's start marker.
    lines = original.replace("\r\n", "\n").splitlines(keepends=True)
    marker = next((at + 1 for at, line in enumerate(lines) if line.rstrip() == "---"), 0)
    editor.dump(data, written)
    return "".join(lines[:marker]) + written.getvalue()


def _update_all(data: Any, tasks: Sequence[Task], times: Mapping[str, Measured], *, rough: bool) -> set[str]:
    """Return the names of the tasks whose times were written. A sweep has one entry, which gets its tasks' medians."""
    entries, default, timed = data.get("tasks", ()), data.get("defaults", {}).get("seconds", {}), set[str]()
    if any(entry.anchor.value for entry in entries):
        # A task that takes its keys from another with `<<` must not get that one's new times.
        for entry in (each for each in entries if each.merge and not _is_own(each, "seconds")):
            _put(entry, _copy(entry.get("seconds", default)))
    for entry, (_, group) in zip(
        entries, groupby(tasks, lambda task: (task.sweep, task.sweep or task.name)), strict=True
    ):
        measured = {task.name: times.get(task.name, {}) for task in group}
        for model in sorted({model for each in measured.values() for model in each}):
            results = [result for each in measured.values() for result in each.get(model, {}).items()]
            if took := [seconds for _, seconds in results if seconds]:
                by_model = _by_model(entry, default)
                if rough and not by_model:
                    by_model[OTHER_MODELS] = _spelt(median(took))
                _update(_table_for(by_model, model, results), results, rough=rough)
                timed.update(measured)
    return timed


def _by_model(entry: Any, default: Any) -> Any:
    """Return the task's own `seconds`, keyed by model. Times that name no model are kept for all other models."""
    seconds = entry.get("seconds", default)
    if not _is_own(entry, "seconds") or _is_shared(seconds):
        seconds = _copy(seconds)
    if not seconds:
        seconds = CommentedMap()
    elif not isinstance(seconds, dict) or not any(isinstance(each, dict) for each in seconds.values()):
        seconds = CommentedMap({OTHER_MODELS: seconds})
    _put(entry, seconds)
    return seconds


def _table_for(by_model: Any, model: str, results: Sequence[tuple[str, float | None]]) -> Any:
    """A model's first table starts from the times that applied to it, so a size that was not tried keeps its own."""
    for same in (model_identity, lambda name: model_identity(current_key(name))):
        if key := next((key for key in by_model if same(str(key)) == same(model)), None):
            by_model[key] = _copy(by_model[key]) if _is_shared(by_model[key]) else by_model[key]
            return by_model[key]
    other = next((each for key, each in by_model.items() if str(key).lower() == OTHER_MODELS), None)
    former = other if isinstance(other, dict) else {}
    if known := model_named(model):
        usable = {size for size in former if resolve_sizes([size.lower()], 0, known)}
    else:
        usable = set() if all(profile == WHOLE for profile, _ in results) else set(former)
    table = _copy({size: seconds for size, seconds in former.items() if size in usable or size == ROUGH})
    by_model.insert(len(by_model) - (other is not None), model, table)
    return table


def _update(table: Any, results: Iterable[tuple[str, float | None]], *, rough: bool) -> None:
    """A profile's full name would hide a time under its size, so where the table has that name, it is updated."""
    is_rough = flag(table.pop(ROUGH, rough and not table))
    keys, found = {key.lower(): key for key in table}, dict[str, list[float]]()
    for profile, seconds in sorted(results, key=lambda result: result[0]):
        key = keys.get(profile.lower()) or keys.get(size_name(profile), size_name(profile))
        found.setdefault(key, []).extend([seconds] if seconds else [])
    for key, times in found.items():
        if times:
            table[key] = _spelt(median(times))
        else:
            table.pop(key, None)
    # A size on which a trial failed must not be guessed.
    if is_rough and all(found.values()):
        table[ROUGH] = True


def _spelt(seconds: float) -> float | str:
    if seconds < _LONG_SECONDS:
        return round(seconds, 3) or seconds
    return compact(seconds)


def _put(entry: Any, seconds: Any) -> None:
    if _is_own(entry, "seconds"):
        entry["seconds"] = seconds
    else:
        # As the last key, it would be written after the comment that belongs to the next task.
        entry.insert(min(1, len(list(entry.non_merged_items())) - 1), "seconds", seconds)


def _is_own(mapping: Any, key: str) -> bool:
    return any(own == key for own, _ in mapping.non_merged_items())


def _is_shared(value: Any) -> bool:
    return isinstance(value, CommentedMap) and bool(value.anchor.value or value.merge)


def _copy(value: Any) -> Any:
    """Return it without anchors. A table of sizes is put on one line."""
    if not isinstance(value, dict):
        return value
    copy = CommentedMap({key: _copy(each) for key, each in value.items()})
    if not any(isinstance(each, dict) for each in copy.values()):
        copy.fa.set_flow_style()
    return copy


def _unsafe(source: TaskFile) -> InvalidInput:
    return InvalidInput(
        "the times cannot be written into it without changing something else",
        where=str(source.path),
        remedy="Copy them from the output of --json. The file was not changed.",
    )
