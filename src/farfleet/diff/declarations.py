"""How a host's variables differ, in words and without secrets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.entries import GpusEntry
from ansible_collections.farfleet.node.plugins.module_utils.history.redaction import without_url_secrets
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import COMMAND_KEYS
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service, Task
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.nodes import Line
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from .hosts import Host, Unread

NAMED_TASKS = 5
# The manifest's keys, where a task's fields have other names.
_AS_WRITTEN = {"rough_seconds": "seconds", "rough_models": "seconds", "sweep": "matrix"}


def changed_options(name: str, before: Host, after: Host) -> dict[str, str]:
    """Return a sentence for each option of a variable that differs. The variable as a whole has the key ""."""
    old, new = before.declared.get(name), after.declared.get(name)
    if old == new:
        return {}
    if name == "hardware":
        found = dict(_hardware(before, after))
    elif not (isinstance(old, dict) and isinstance(new, dict)):
        found = {"": _whole(name, old, new)}
    else:
        found = dict(_options(name, old, new))
    if name not in before.named | after.named:
        return {key: text for key, text in found.items() if text}
    # Hosts are grouped by these words.
    own_name = re.compile(rf"(?i)(?<![^\W_]){re.escape(after.name)}(?![^\W_])")
    return {key: own_name.sub("HOST", text) for key, text in found.items() if text}


def entry_words(entries: Sequence[GpusEntry]) -> str:
    return "; ".join(f"{_devices(entry)}: {_layout(entry)}" for entry in entries) or "no GPU"


def workload_lines(before: Workload | None, after: Workload) -> list[Line]:
    renamed = [f"the workload {before.name} is renamed {after.name}"] if before and before.name != after.name else []
    services = _changes("service", before.services if before else (), after.services)
    tasks = _changes("task", before.tasks if before else (), after.tasks)
    return [*(Line("services", words) for words in services), *(Line("tasks", words) for words in (*renamed, *tasks))]


def _changes(noun: str, before: Sequence[Task | Service], after: Sequence[Task | Service]) -> list[str]:
    """A command and `env` may hold secrets, so only the names of what changed are given, and a service's demand."""
    old, new = ({each.name: each for each in side} for side in (before, after))
    edited = [name for name in new if name in old and old[name] != new[name]]
    keys = dict.fromkeys(
        _AS_WRITTEN.get(key.name, key.name)
        for key in (fields(new[edited[0]]) if edited else ())
        if key.compare and any(getattr(old[name], key.name) != getattr(new[name], key.name) for name in edited)
    )
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        f"edited (in {', '.join(keys)})": edited,
    }
    resized = [
        f"{name}: {_arrow(_demand(was), _demand(now))}"
        for name in edited
        if isinstance(was := old[name], Service) and isinstance(now := new[name], Service) and was.demand != now.demand
    ]
    counts = (f"{counted(len(names), noun)} {how}: {some(names, NAMED_TASKS)}" for how, names in kinds.items() if names)
    return [*counts, *resized[:NAMED_TASKS]]


def _demand(service: Service) -> str:
    return f"a rate of {service.rate:,.6g}" if service.rate else counted(service.replicas, "replica")


def _hardware(before: Host, after: Host) -> Iterator[tuple[str, str]]:
    old, new = (_cards(host.declared.get("hardware")) for host in (before, after))
    if old != new:
        yield "gpus", _arrow(old, new)
    for key in ("uuids", "mlus"):
        old, new = (_words(host.options("hardware").get(key)) for host in (before, after))
        if old != new:
            yield key, f"{key}: {_arrow(old, new)}"


def _whole(name: str, old: Any, new: Any) -> str:
    if name not in CONCERNS:
        return "" if name == "allow" and _as_set(old) == _as_set(new) else _arrow(_words(old), _words(new))
    if new is None:
        return "no longer declared" + ("; the node keeps what it has" if CONCERNS[name].role else "")
    if isinstance(new, Unread):
        return "set to a value that cannot be read here"
    listed = "; ".join(f"{key} {_option_words(name, key, value)}" for key, value in new.items() if key != "gpus")
    start = "declared" if old is None else "could not be read at the revision, and is now declared"
    return (f"{start} with {listed}" if listed else start) + _removal(new)


def _options(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    defaults = schemas.defaults(name)
    for key in dict.fromkeys([*new, *old]):
        was, now = (side.get(key, defaults.get(key)) for side in (old, new))
        if was == now or (key == "allow" and _as_set(was) == _as_set(now)):
            continue
        parts = [_parts(side) for side in (was, now)]
        if key not in ("workload", "gpus") and all(side is not None for side in parts):
            old_parts, new_parts = (side or {} for side in parts)
            for part in dict.fromkeys([*new_parts, *old_parts]):
                if old_parts.get(part) != new_parts.get(part):
                    words = _arrow(_words(old_parts.get(part)), _words(new_parts.get(part)))
                    yield f"{key}.{part}", f"{key}.{part}: {words}"
        else:
            words = _arrow(_option_words(name, key, was), _option_words(name, key, now))
            yield key, f"{key}: {words}{_removal(new) if key == 'state' else ''}"


def _parts(value: Any) -> Mapping[str, Any] | None:
    """A mapping is compared key by key, and so is a list of named things."""
    if isinstance(value, list) and all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in value):
        return {item["name"]: {key: part for key, part in item.items() if key != "name"} for item in value}
    return {} if value is None else value if isinstance(value, dict) else None


def _removal(options: Mapping[str, Any]) -> str:
    return ", which takes back what farfleet made" if options.get("state") == "absent" else ""


def _option_words(name: str, key: str, value: Any) -> str:
    if value is None or isinstance(value, Unread):
        return _words(value)
    if key in COMMAND_KEYS:
        # The first item may be a whole command line by mistake, and its first word may set a variable.
        program = re.match(r"[\w./-]+(?=\s|$)", value[0]) if isinstance(value[0], str) else None
        return f"{program[0] if program else 'a command'} (arguments not shown)"
    if key == "workload" and not isinstance(value, str):
        return "(written inline)"
    return "(not shown)" if schemas.load(name)["properties"][key].get("writeOnly") else _words(value)


def _arrow(old: str, new: str) -> str:
    return f"{old} → {new}" if old != new else f"changed {new}"


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_words(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_words, value))}]"
    if isinstance(value, Unread):
        return "(cannot be read here)"
    if isinstance(value, str):
        return without_url_secrets(value) or '""'
    return "not set" if value is None else str(value).lower()


def _as_set(value: Any) -> set[str]:
    return set(map(repr, value if isinstance(value, list) else [] if value is None else [value]))


def _cards(hardware: Any) -> str:
    gpus = hardware.get("gpus") if isinstance(hardware, dict) else None
    if not (isinstance(gpus, list) and all(isinstance(each, dict) for each in gpus)):
        return _words(hardware)
    return ", ".join(f"{_words(each.get('count', 1))} x {_words(each.get('model'))}" for each in gpus) or "no GPU"


def _devices(entry: GpusEntry) -> str:
    listed = "all GPUs" if entry.devices == "all" else f"GPU {', '.join(map(str, entry.devices))}"
    return listed + (f" ({', '.join(entry.device_filter)})" if entry.device_filter else "")


def _layout(entry: GpusEntry) -> str:
    if not entry.enabled or (entry.profiles is None and entry.placements is None):
        return "MIG on" if entry.enabled else "MIG off"
    counts = (f"{count} x {name.lower()}" for name, count in sorted((entry.profiles or {}).items()) if count)
    return ", ".join([*counts, *(entry.placements or ())]) or "no instances"
