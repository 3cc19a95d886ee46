"""Task manifests, checked and parsed into values."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...module_utils.core.errors import FarfleetError, InvalidInput
from . import schemas
from .documents import Document, Place, read_document

ANY_MODEL = ""
DEFAULT_CAPABILITIES = ("compute", "utility")


@dataclass(frozen=True)
class Task:
    name: str
    # By model as written, or ANY_MODEL, and then by size in lower case. Empty until the task is profiled.
    seconds: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    memory_gb: float = 0.0
    command: tuple[str, ...] = ()
    image: str | None = None
    capabilities: tuple[str, ...] = DEFAULT_CAPABILITIES
    dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float | None = None
    retries: int = 0
    user: str | None = None
    cpus: int = 0
    # The task's file and line, for errors. Finding a line is slow, so it is done on demand.
    where: Callable[[], str] = field(default=str, repr=False, compare=False)

    @property
    def is_timed(self) -> bool:
        return any(self.seconds.values())


@dataclass(frozen=True)
class Manifest:
    tasks: tuple[Task, ...]
    name: str | None = None


def model_identity(key: str) -> str:
    """Normalise a model's name: `NVIDIA L40S` is `l40s`, and `H100 80GB` is `h100-80gb`."""
    return "-".join(re.split(r"[\s_-]+", key.strip().lower())).removeprefix("nvidia-")


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(read_document(path))


def parse_manifest(document: Document) -> Manifest:
    schemas.require_none(_schema_faults(document))
    entries = document.data["tasks"]
    schemas.require_none(_repeats(entries, document))
    tasks = (_parse_task(entry, partial(document.locate, ("tasks", at))) for at, entry in enumerate(entries))
    return Manifest(tuple(tasks), document.data.get("name"))


def _parse_task(entry: Mapping[str, Any], where: Callable[[], str]) -> Task:
    command = entry.get("command", ())
    return Task(
        name=entry["name"],
        seconds={
            model: {size.lower(): float(time) for size, time in times.items()}
            for model, times in _by_model(entry).items()
            if times
        },
        memory_gb=float(entry.get("memory_gb", 0)),
        command=("sh", "-c", command) if isinstance(command, str) else tuple(map(str, command)),
        image=entry.get("image"),
        capabilities=tuple(entry.get("capabilities", DEFAULT_CAPABILITIES)),
        dir=entry.get("dir"),
        env={name: str(value) for name, value in entry.get("env", {}).items()},
        timeout=entry.get("timeout"),
        retries=entry.get("retries", 0),
        user=entry.get("user"),
        cpus=entry.get("cpus", 0),
        where=where,
    )


def _by_model(entry: Mapping[str, Any]) -> Mapping[str, Mapping[str, float]]:
    seconds = entry.get("seconds", {})
    return seconds if isinstance(next(iter(seconds.values()), {}), dict) else {ANY_MODEL: seconds}


def _schema_faults(document: Document) -> Iterator[FarfleetError]:
    """jsonschema words faults well but is slow, so it sees only the tasks that a compiled validator does not pass."""
    data = document.data
    entries = data.get("tasks") if isinstance(data, dict) else None
    if not isinstance(entries, list):
        yield from schemas.faults("workload", _masked(data), document.locate)
        return
    limit = schemas.load("workload")["properties"]["tasks"]["maxItems"]
    if len(entries) > limit:
        cause = f"{len(entries):,} tasks are over the limit of {limit:,}"
        raise InvalidInput(cause, where=document.name, remedy="Split the workload.")
    yield from schemas.faults("workload", _masked({**data, "tasks": []}), document.locate)
    for at, entry in enumerate(entries):
        if not _surely_valid(entry):
            alone = {"version": 1, "tasks": [_masked(entry)]}
            yield from schemas.faults("workload", alone, partial(_locate_in_task, document, at))


def _locate_in_task(document: Document, at: int, place: Place) -> str:
    return document.locate(["tasks", at, *place[2:]])


@cache
def _compiled_task_schema() -> Callable[[Any], Any]:
    import fastjsonschema

    definitions = schemas.load("workload")["$defs"]
    compiled: Callable[[Any], Any] = fastjsonschema.compile(
        {**definitions["task"], "$defs": definitions}, use_default=False, detailed_exceptions=False
    )
    return compiled


def _surely_valid(entry: Any) -> bool:
    import fastjsonschema

    try:
        _compiled_task_schema()(entry)
    except (fastjsonschema.JsonSchemaValueException, TypeError):
        return False
    # The compiled validator takes NaN for a number, and 2.0 for a whole one.
    numbers = [time for times in _by_model(entry).values() for time in times.values()]
    words = [entry.get("retries"), entry.get("cpus"), *entry.get("command", ()), *entry.get("env", {}).values()]
    total = sum(numbers, entry.get("memory_gb", 0) + entry.get("timeout", 0))
    return not math.isnan(total) and not any(isinstance(word, float) for word in words)


def _masked(data: Any, secret: bool = False) -> Any:
    """Blank what is under `env`, so that no message can quote it, and keep it as valid or invalid as it was."""
    if isinstance(data, dict):
        return {_masked_key(key) if secret else key: _masked(data[key], secret or key == "env") for key in data}
    if isinstance(data, list):
        return [_masked(value, secret) for value in data]
    if secret and isinstance(data, str):
        return re.sub("[^\0]+", "***", data)
    return 0 if secret and isinstance(data, int) and not isinstance(data, bool) else data


def _masked_key(key: Any) -> Any:
    """A key may be `NAME=value` by mistake."""
    return re.sub("=.*", "=***", key, flags=re.DOTALL) if isinstance(key, str) else key


def _repeats(entries: list[dict[str, Any]], document: Document) -> Iterator[FarfleetError]:
    first_named: dict[str, int] = {}
    identity = cache(model_identity)
    for at, entry in enumerate(entries):
        first = first_named.setdefault(entry["name"], at)
        if first != at:
            yield InvalidInput(
                f"{entry['name']!r} is also the name of tasks[{first}]",
                where=document.locate(["tasks", at, "name"]),
                remedy="Give each task a name of its own.",
            )
        by_model = _by_model(entry)
        for keys in (by_model, *by_model.values()):
            if len(set(map(identity, keys))) < len(keys):
                yield InvalidInput(
                    f"two of the keys {', '.join(keys)} are spellings of one name",
                    where=document.locate(["tasks", at, "seconds"]),
                    remedy="Keep one of them.",
                )
