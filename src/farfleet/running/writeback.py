"""Writes measured times into a manifest, and keeps its comments and layout."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document, PlainLoader, read_text
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import model_identity, parse_manifest

from .taskfile import TaskFile

# By task, and by each size that was tried; None where it failed.
Times = Mapping[str, Mapping[str, float | None]]


def write_times(source: TaskFile, model: str, times: Times, target: Path) -> None:
    """The authors' format has no place for times, so it becomes a manifest."""
    text = read_text(source.path) if source.is_manifest else _as_manifest(source)
    is_json = source.path.suffix.lower() == ".json"
    try:
        data, indent, offset = (json.loads(text, object_hook=CommentedMap), 0, 0) if is_json else _load(text)
    except YAMLError as error:
        raise _unsafe(source) from error
    for entry in data["tasks"]:
        # A task that inherits `seconds` through a YAML merge key gets a copy, so that it keeps its present times.
        if entry.merge and entry.get("seconds"):
            _unshared(entry, "seconds")
    for entry in data["tasks"]:
        if any(times.get(str(entry["name"]), {}).values()):
            _update(entry, model, times[str(entry["name"])])
    as_json = is_json or target.suffix.lower() == ".json"
    written = json.dumps(data, indent=2, ensure_ascii=False) + "\n" if as_json else _dump(data, indent, offset, text)
    reread = parse_manifest(Document(json.loads(written) if as_json else yaml.load(written, PlainLoader), str(target)))
    if [replace(task, seconds={}) for task in reread.tasks] != [replace(task, seconds={}) for task in source.tasks]:
        raise _unsafe(source)
    write_atomically(target, (written.replace("\n", "\r\n") if "\r\n" in text else written).encode())


def _as_manifest(source: TaskFile) -> str:
    tasks = [{"name": task.name, "dir": task.dir, "command": list(task.command)} for task in source.tasks]
    return yaml.safe_dump({"version": 1, "tasks": tasks}, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _round_trip() -> YAML:
    editor = YAML()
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


def _update(entry: Any, model: str, measured: Mapping[str, float | None]) -> None:
    """Times that name no model are updated in place. Where they are by model, only this model's change."""
    if not entry.get("seconds"):
        entry.pop("seconds", None)
        # As the last key, it would be written after the comment that belongs to the next task.
        entry.insert(min(1, len(entry) - 1), "seconds", CommentedMap())
    times = _unshared(entry, "seconds")
    if all(isinstance(value, dict) for value in times.values()):
        key = next((key for key in times if model_identity(str(key)) == model_identity(model)), model)
        if key not in times:
            times[key] = CommentedMap()
            times[key].fa.set_flow_style()
        times = _unshared(times, key)
    for size, seconds in measured.items():
        key = next((key for key in times if key.lower() == size), size)
        if seconds:
            times[key] = seconds
        else:
            times.pop(key, None)


def _unshared(parent: Any, key: str) -> Any:
    """Return a mapping that no other task shares through an anchor."""
    child = parent[key]
    if child.anchor.value or parent.merge or parent.anchor.value:
        copies = {name: CommentedMap(dict(value)) for name, value in child.items() if isinstance(value, dict)}
        parent[key] = CommentedMap({**child, **copies})
        parent[key].fa.set_flow_style()
    return parent[key]


def _unsafe(source: TaskFile) -> InvalidInput:
    return InvalidInput(
        "the times cannot be written into it without changing something else",
        where=str(source.path),
        remedy="Copy them from `farfleet profile --json`; they are cached. The file was not changed.",
    )
