"""Reads the tasks to run here: a manifest, or the FAR authors' lines of `name directory script`."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import accounts
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import TaskSpec
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import spec_of, unrunnable
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import read_text
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Task, read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.other_files import TABLE, is_table

_MANIFEST_SUFFIXES = (".yml", ".yaml", ".json")
_MANIFEST_KEY = re.compile(r"^version:", re.MULTILINE)


@dataclass(frozen=True)
class TaskFile:
    path: Path
    is_manifest: bool
    tasks: tuple[Task, ...]
    specs: dict[str, TaskSpec]
    services: tuple[str, ...] = ()

    def spec_of(self, task: Task) -> TaskSpec:
        return self.specs[task.name]


def read_task_file(path: Path, login: str) -> TaskFile:
    """Everything that can be checked is, before any task runs. Paths are relative to the working directory."""
    text = read_text(path)
    is_manifest = path.suffix.lower() in _MANIFEST_SUFFIXES or bool(_MANIFEST_KEY.search(text))
    manifest = read_manifest(path) if is_manifest else Manifest(parse_lines(text, path))
    tasks, services = manifest.tasks, tuple(each.name for each in manifest.services)
    if services and not tasks:
        remedy = "A command gives its GPUs back when it ends. Declare the file in `farfleet_reconcile` instead."
        raise InvalidInput("it has only services, which need instances that stay", where=str(path), remedy=remedy)
    if not tasks:
        raise InvalidInput(
            "there is no task in it", where=str(path), remedy="Add one. `farfleet run --help` shows a file."
        )
    schemas.require_none(unrunnable(tasks))
    specs = {task.name: replace(spec_of(task), dir=_directory(task), login=login) for task in tasks}
    schemas.require_none(fault for task in tasks for fault in _faults(task, specs[task.name], is_manifest))
    if not is_manifest:
        for name, spec in specs.items():
            specs[name] = replace(spec, script=hashlib.sha256(_script(spec).read_bytes()).hexdigest())
    return TaskFile(path, is_manifest, tasks, specs, services)


def parse_lines(text: str, path: Path) -> tuple[Task, ...]:
    tasks: dict[str, Task] = {}
    faults, limit = list[InvalidInput](), schemas.load("workload")["properties"]["tasks"]["maxItems"]
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        words, where = re.findall(r"[^ \t]+", line), f"{path}:{number}"
        if not words or words[0].startswith("#"):
            continue
        if len(tasks) + len(faults) >= limit:
            raise InvalidInput(f"this passes the limit of {limit:,} tasks", where=where, remedy="Split the file.")
        if fault := _line_fault(words, tasks):
            faults.append(InvalidInput(fault[0], where=where, remedy=fault[1]))
            continue
        name, directory, script = words
        command = ("sh", f"./{script}" if script.startswith(("-", "+")) else script)
        tasks[name] = Task(name, command=command, dir=directory, where=partial(str, where))
    if faults and is_table(text):
        raise InvalidInput(TABLE[0], where=str(path), remedy=TABLE[1])
    schemas.require_none(faults)
    return tuple(tasks.values())


def _line_fault(words: list[str], tasks: dict[str, Task]) -> tuple[str, str] | None:
    if re.search(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", "".join(words)):
        return "this line has a control character", "Save the file as plain UTF-8 text."
    if len(words) != 3 and len(" ".join(words).split()) == 3:
        return "a no-break or other special space separates these fields", "Type the spaces again."
    if len(words) != 3:
        remedy = "Write `name directory script`. For a name or path with a blank in it, use a manifest."
        return f"this line has {len(words)} field{'s' * (len(words) > 1)}, not 3", remedy
    if len(words[0]) > schemas.load("workload")["$defs"]["name"]["maxLength"]:
        return "this name is too long", "Use at most 200 characters."
    if words[0] in tasks:
        return f"{words[0]!r} is also the name at {tasks[words[0]].where()}", "Give each task a name of its own."
    return None


def _directory(task: Task) -> str | None:
    """A container gets no directory unasked, and `~` is for the node to resolve, as the task's user."""
    if (task.dir is None and task.image) or f"{task.dir}/".startswith("~/"):
        return task.dir
    return os.path.abspath(task.dir or ".")


def _faults(task: Task, spec: TaskSpec, is_manifest: bool) -> Iterator[FarfleetError]:
    try:
        accounts.check(spec)
        if not is_manifest and not _script(spec).is_file():
            raise InvalidInput(f"there is no script {_script(spec)}", remedy="Give its path from the task's directory.")
    except FarfleetError as error:
        error.where = task.where()
        yield error


def _script(spec: TaskSpec) -> Path:
    return Path(accounts.directory_of(spec, accounts.account_of(spec)), spec.command[1])
