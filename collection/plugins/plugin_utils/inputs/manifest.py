"""Task manifests, checked and parsed into values."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from ...module_utils.core.errors import InvalidInput
from . import schemas
from .documents import Document, ManifestLoader, Place, dotted, parse_document, read_text
from .limits import MAX_CHARACTERS
from .manifest_entries import Entry, checked_manifest
from .other_files import not_a_manifest
from .sweeps import Sweep, size_of
from .tables import OTHER_MODELS, ROUGH, by_model

DEFAULT_CAPABILITIES = ("compute", "utility")


@dataclass(frozen=True)
class Trial:
    """A short stand-in for a task, to profile it with."""

    command: tuple[str, ...]
    # The task takes this many times as long as its trial.
    scale: float = 1.0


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
    # `seconds` where it is one figure, for no size in particular.
    rough_seconds: float | None = None
    # The keys of `seconds` whose tables are marked `rough`.
    rough_models: tuple[str, ...] = ()
    # For a task that a `matrix` made: the name as written, which all tasks of that sweep share.
    sweep: str | None = None
    trial: Trial | None = None
    # Whether `seconds` were guessed, where the manifest gives no time for a size.
    is_guess: bool = False
    # The task's file and line, for errors. Finding a line is slow, so it is done on demand.
    where: Callable[[], str] = field(default=str, repr=False, compare=False)

    @property
    def is_timed(self) -> bool:
        return any(self.seconds.values())

    @property
    def has_fixed_times(self) -> bool:
        """True if nothing is guessed or learnt for it."""
        return self.is_timed and not self.rough_seconds and not self.rough_models


@dataclass(frozen=True)
class Service:
    """Instances to keep standing: a number of `replicas`, or enough for a `rate`."""

    name: str
    replicas: int = 0
    # In lower case. With neither a size nor a throughput, a replica is the smallest instance that has the memory.
    size: str | None = None
    memory_gb: float = 0.0
    rate: float = 0.0
    # Of one replica, keyed as a task's `seconds` are.
    throughput: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    one_size: bool = False
    # Whether the demand must still be met after the loss of any one node.
    spare: bool = False
    # These are for `farfleet export`, and never enter a plan.
    command: tuple[str, ...] = ()
    image: str | None = None
    capabilities: tuple[str, ...] = DEFAULT_CAPABILITIES
    dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cpus: int = 0
    where: Callable[[], str] = field(default=str, repr=False, compare=False)

    @property
    def demand(self) -> float:
        """What the replicas must add up to. Without a rate, each counts as one."""
        return self.rate or self.replicas


@dataclass(frozen=True)
class Manifest:
    tasks: tuple[Task, ...]
    name: str | None = None
    services: tuple[Service, ...] = ()


class _Origin(NamedTuple):
    """Where a task or service is written and, in a sweep, which of its tasks it is."""

    document: Document
    place: Place
    sweep: Sweep | None = None
    combination: tuple[str, ...] = ()

    def locate(self, *inside: str) -> str:
        return self.document.locate([*self.place, *inside]) + self.which

    @property
    def which(self) -> str:
        return f" ({self.sweep.describe(self.combination)})" if self.sweep else ""


def read_manifest(path: Path) -> Manifest:
    return manifest_in(read_text(path), path)


def manifest_in(text: str, path: Path) -> Manifest:
    """The path's suffix says whether the text is JSON."""
    try:
        document = parse_document(text, path, ManifestLoader)
    except InvalidInput:
        _refuse_other_file(text, None, path)
        raise
    _refuse_other_file(text, document.data, path)
    return parse_manifest(document)


def _refuse_other_file(text: str, data: Any, path: Path) -> None:
    if other := not_a_manifest(text, data):
        raise InvalidInput(other[0], where=str(path), remedy=other[1])


def parse_manifest(document: Document) -> Manifest:
    data = checked_manifest(document)
    tasks = list(_expanded(data.get("tasks", ()), data.get("defaults", {}), document))
    services = [(entry, _Origin(document, ("services", at))) for at, entry in enumerate(data.get("services", ()))]
    schemas.require_none(_repeated_names([*tasks, *services]))
    return Manifest(tuple(starmap(_task, tasks)), data.get("name"), tuple(starmap(_service, services)))


def _expanded(written: Sequence[Entry], defaults: Entry, document: Document) -> Iterator[tuple[Entry, _Origin]]:
    # This list is made whole first, so that nothing is expanded in a manifest that is over a limit.
    for entry, origin in list(_within_limits(written, defaults, document)):
        if origin.sweep is None:
            yield entry, origin
            continue
        for combination in origin.sweep.combinations():
            one = _Origin(document, origin.place, origin.sweep, combination)
            try:
                yield origin.sweep.filled(combination), one
            except InvalidInput as error:
                error.where = one.locate()
                raise


def _within_limits(written: Sequence[Entry], defaults: Entry, document: Document) -> Iterator[tuple[Entry, _Origin]]:
    limit = schemas.load("workload")["properties"]["tasks"]["maxItems"]
    count = characters = 0
    shared, namesakes = size_of(defaults), Counter[str]()
    for at, own in enumerate(written):
        entry = _with_defaults(own, defaults)
        sweep = Sweep(entry) if entry.get("matrix") else None
        if sweep:
            # Two sweeps that are named alike must not share their times.
            namesakes[sweep.name] += 1
            sweep.name += f" ({namesakes[sweep.name]})" if namesakes[sweep.name] > 1 else ""
        count += sweep.count if sweep else 1
        characters += sweep.characters if sweep else shared
        if count > limit:
            figure = f"{count:,}" if count < 10**15 else "countless"
            cause = f"this brings the manifest to {figure} tasks, over the limit of {limit:,}"
            remedy = "Give a `matrix` fewer values, or split the workload."
        elif characters > MAX_CHARACTERS:
            cause = f"with `matrix` and `defaults` expanded, this exceeds the limit of {MAX_CHARACTERS // 2**20} MiB"
            remedy = "Move long commands into scripts, or split the workload."
        else:
            yield entry, _Origin(document, ("tasks", at), sweep)
            continue
        raise InvalidInput(cause, where=document.locate(("tasks", at)), remedy=remedy)


def _with_defaults(own: Entry, defaults: Entry) -> Entry:
    """A task's key replaces the default, but `env` is merged by name."""
    entry = {**defaults, **own}
    if "env" in own and "env" in defaults:
        entry["env"] = {**defaults["env"], **own["env"]}
    if "command" in entry.get("trial", ()):
        entry["trial_command"] = entry["trial"]["command"]
    return entry


def _task(entry: Entry, origin: _Origin) -> Task:
    (seconds, figure), command, trial = _times(entry.get("seconds", {})), entry.get("command", ()), entry.get("trial")
    table = _table(seconds)
    return Task(
        name=entry["name"],
        seconds=table,
        rough_seconds=figure,
        rough_models=tuple(sorted(model for model in table if by_model(seconds)[model].get(ROUGH))),
        memory_gb=float(entry.get("memory_gb", 0)),
        command=_arguments(command),
        image=entry.get("image"),
        capabilities=tuple(entry.get("capabilities", DEFAULT_CAPABILITIES)),
        dir=entry.get("dir"),
        env=entry.get("env", {}),
        timeout=entry.get("timeout"),
        retries=entry.get("retries", 0),
        user=entry.get("user"),
        cpus=entry.get("cpus", 0),
        sweep=origin.sweep.name if origin.sweep else None,
        trial=Trial(_arguments(entry.get("trial_command", command)), float(trial.get("scale", 1))) if trial else None,
        where=origin.locate,
    )


def _service(entry: Entry, origin: _Origin) -> Service:
    return Service(
        name=entry["name"],
        replicas=entry.get("replicas", 0),
        size=entry["size"].lower() if "size" in entry else None,
        memory_gb=float(entry.get("memory_gb", 0)),
        rate=float(entry.get("rate", 0)),
        throughput=_table(entry.get("throughput", {})),
        one_size=entry.get("one_size", False),
        spare=entry.get("spare", False),
        command=_arguments(entry.get("command", ())),
        image=entry.get("image"),
        capabilities=tuple(entry.get("capabilities", DEFAULT_CAPABILITIES)),
        dir=entry.get("dir"),
        env=entry.get("env", {}),
        cpus=entry.get("cpus", 0),
        where=origin.locate,
    )


def _times(seconds: Any) -> tuple[Mapping[str, Any], float | None]:
    """Return the table, and the one figure that stands in its place or is given for other models."""
    if not isinstance(seconds, dict):
        return {}, float(seconds)
    if isinstance(seconds.get(OTHER_MODELS, {}), dict):
        return seconds, None
    return {model: times for model, times in seconds.items() if model != OTHER_MODELS}, float(seconds[OTHER_MODELS])


def _table(figures: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    return {
        model: {size.lower(): float(figure) for size, figure in by_size.items() if size != ROUGH}
        for model, by_size in by_model(figures).items()
        if by_size.keys() - {ROUGH}
    }


def _arguments(command: str | Sequence[str]) -> tuple[str, ...]:
    return ("sh", "-c", command) if isinstance(command, str) else tuple(command)


def _repeated_names(work: Sequence[tuple[Entry, _Origin]]) -> Iterator[InvalidInput]:
    """Yield one fault at most for each written task, however many its `matrix` makes."""
    first_named: dict[str, _Origin] = {}
    blamed = set()
    for entry, origin in work:
        first = first_named.setdefault(entry["name"], origin)
        if first is origin or origin.place in blamed:
            continue
        blamed.add(origin.place)
        remedy = "Give each task and service a name of its own."
        if origin.sweep and origin.sweep is first.sweep:
            missing = " and ".join(f"{{{key}}}" for key in origin.sweep.unnamed_keys)
            remedy = (
                f"Put {missing} in the name."
                if missing
                else "List each value once, and put a dash between the keys in the name."
            )
        cause = f"{entry['name']!r} is also the name of {dotted(first.place)}{first.which}"
        yield InvalidInput(cause, where=origin.locate("name"), remedy=remedy)
