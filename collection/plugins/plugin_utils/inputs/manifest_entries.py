"""Checks a manifest's tasks and services as they are written, and gives their values one spelling."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

from ...module_utils.core.errors import FarfleetError, InvalidInput
from . import quantities, schemas
from .documents import Document, Place, as_written
from .other_files import MANIFEST_FORM
from .tables import OTHER_MODELS, ROUGH, by_model, model_identity
from .yaml_faults import stray_key

Entry = Mapping[str, Any]
Reader = Callable[[Any], Any]
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KINDS = {"tasks": "task", "services": "service"}


class _Misread(Exception):
    """A fault at a place inside a value."""

    def __init__(self, cause: str, remedy: str, *place: str | int) -> None:
        self.cause, self.remedy, self.place = cause, remedy, place


def checked_manifest(document: Document) -> dict[str, Any]:
    """Return a copy of the data in which every figure is a number, and every word is text."""
    if not isinstance(document.data, dict):
        cause = "this is empty, and so is not a mapping" if document.data is None else "this is not a mapping"
        raise InvalidInput(cause, where=document.locate(()), remedy=MANIFEST_FORM)
    checked = dict(document.data)
    if checked.get("version") == "1":
        checked["version"] = 1
    schemas.require_none(_check(checked, document))
    return checked


def _check(data: dict[str, Any], document: Document) -> Iterator[FarfleetError]:
    """Yield the faults, and replace each entry by its checked copy."""
    lists = {key: data[key] for key in _KINDS if isinstance(data.get(key), list)}
    for key, entries in lists.items():
        if len(entries) > (limit := schemas.load("workload")["properties"][key]["maxItems"]):
            cause = f"{len(entries):,} {key} are over the limit of {limit:,}"
            raise InvalidInput(cause, where=document.name, remedy="Split the workload.")
    outline: Entry = {key: [] if key in lists else value for key, value in data.items() if key != "defaults"}
    yield from schemas.faults("workload", outline, document.locate)
    readers = _readers(is_inline=not document.text)
    if "defaults" in data:
        data["defaults"], faults = _checked(data["defaults"], "defaults", readers, document, ("defaults",))
        yield from faults
    for key, entries in lists.items():
        data[key] = []
        for at, written in enumerate(entries):
            entry, faults = _checked(written, _KINDS[key], readers, document, (key, at))
            data[key].append(entry)
            yield from faults


def _checked(
    written: Any, kind: str, readers: Mapping[str, Reader], document: Document, place: Place
) -> tuple[Entry, list[FarfleetError]]:
    def locate(inside: Place) -> str:
        return document.locate([*place, *inside])

    if not isinstance(written, dict):
        remedy = "Write keys and values, with a space after each colon, such as {name: a, memory_gb: 8}."
        return {}, [InvalidInput("this is not a mapping", where=locate(()), remedy=remedy)]
    entry: dict[str, Any] = {}
    faults: list[FarfleetError] = []
    for key, value in written.items():
        try:
            entry[key] = _read(readers[key], value, key) if key in readers else value
        except _Misread as fault:
            faults.append(InvalidInput(fault.cause, where=locate(fault.place), remedy=fault.remedy))
            # After a fault in `env`, the keys that follow may be pieces of its secrets.
            if key == "env":
                return entry, faults
    if not _surely_valid(entry, kind):
        faults += schemas.faults(f"workload#/$defs/{kind}", entry, locate)
    if kind == "service" and not faults and (fault_in_demand := _demand_fault(entry)):
        faults.append(InvalidInput(fault_in_demand[0], where=locate(()), remedy=fault_in_demand[1]))
    return entry, faults


@cache
def _compiled(kind: str) -> Callable[[Any], Any]:
    import fastjsonschema

    rule = _without_references(schemas.load("workload")["$defs"][kind])
    compiled: Callable[[Any], Any] = fastjsonschema.compile(rule, use_default=False, detailed_exceptions=False)
    return compiled


def _without_references(rule: Any) -> Any:
    """Compiled, each `$ref` is a slow call."""
    if not isinstance(rule, dict):
        return rule
    return {key: _without_references(each) for key, each in schemas.resolved(rule, "workload")[0].items()}


def _surely_valid(entry: Entry, kind: str) -> bool:
    """jsonschema words faults well but is slow, so it sees only the entries that a compiled validator does not pass."""
    import fastjsonschema

    try:
        _compiled(kind)(entry)
    except (fastjsonschema.JsonSchemaValueException, TypeError):
        return False
    return True


def _demand_fault(service: Entry) -> tuple[str, str] | None:
    has, name = service.keys(), service["name"]
    forms = "Give `replicas` with a `size` or `memory_gb`, or `rate` with a `throughput` for each size."
    if ("replicas" in has) == ("rate" in has):
        return (
            f"service {name!r} has {'both `replicas` and' if 'rate' in has else 'neither `replicas` nor'} `rate`",
            forms,
        )
    if "replicas" in has:
        if "throughput" in has:
            return f"service {name!r} has a `throughput`, which counts only towards a `rate`", forms
        return None if has & {"size", "memory_gb"} else (f"service {name!r} does not say how large a replica is", forms)
    if "size" in has:
        return (
            f"service {name!r} has both a `size` and a `rate`",
            "Remove `size`, and give a `throughput` for that size alone.",
        )
    if not any(by_model(service.get("throughput", {})).values()):
        return (
            f"service {name!r} has a `rate` but no `throughput`",
            "Give one replica's throughput for each size, as in {1g: 180, 2g: 390}.",
        )
    return None


def _readers(*, is_inline: bool) -> dict[str, Reader]:
    word = partial(_word, is_inline)
    command, seconds = partial(_command, word), partial(_figure, quantities.seconds)
    figure = partial(_figure, quantities.number)
    return {
        "seconds": partial(_figures, seconds),
        "timeout": seconds,
        "throughput": partial(_figures, figure),
        "rate": figure,
        "memory_gb": partial(_figure, quantities.gigabytes),
        **dict.fromkeys(["retries", "cpus", "replicas"], _count),
        **dict.fromkeys(["one_size", "spare"], quantities.flag),
        "command": command,
        "env": partial(_environment, word),
        "matrix": partial(_matrix, partial(_matrix_value, is_inline)),
        "trial": partial(_trial, {"command": command, "scale": figure}),
    }


def _read(reader: Reader, value: Any, key: str | int) -> Any:
    try:
        return reader(value)
    except InvalidInput as error:
        raise _Misread(error.cause, error.remedy, key) from None
    except _Misread as fault:
        raise _Misread(fault.cause, fault.remedy, key, *fault.place) from None


def _figure(convert: Reader, value: Any) -> Any:
    """The compiled validator takes NaN for a number."""
    figure = convert(value)
    if isinstance(figure, float) and not math.isfinite(figure):
        raise _Misread(f"{figure} is not a finite number", "Give a number above 0.")
    return figure


def _count(value: Any) -> Any:
    """The compiled validator takes 2.0 for a whole number."""
    count = quantities.number(value)
    if isinstance(count, float):
        raise _Misread(f"{count} is not a whole number", "Write it in plain digits, such as 2.")
    return count


def _figures(figure: Reader, value: Any) -> Any:
    """Read one figure, or figures by size, or those by model."""
    if not isinstance(value, dict):
        return figure(value)
    if None in value.values():
        for key, each in value.items():
            if each is None and (stray := stray_key(key)):
                raise _Misread(*stray)
    if _has_respelt_key(tuple(value)):
        raise _Misread(f"two of the keys {', '.join(map(str, value))} are spellings of one name", "Keep one of them.")
    # Nearly every table has only sizes and plain numbers.
    with suppress(TypeError, OverflowError):
        if math.isfinite(sum(value.values())) and OTHER_MODELS not in "".join(value).lower():
            return value
    inner = partial(_figures, figure)
    read = {key: _read(quantities.flag if key == ROUGH else inner, each, str(key)) for key, each in value.items()}
    return {OTHER_MODELS if str(key).lower() == OTHER_MODELS else key: each for key, each in read.items()}


@lru_cache(maxsize=1024)
def _has_respelt_key(keys: tuple[Any, ...]) -> bool:
    return len({model_identity(str(key)) for key in keys}) < len(keys)


def _word(is_inline: bool, value: Any) -> str:
    """Return a word of a command, or a value in `env`. No fault quotes it, as it may be a secret."""
    if isinstance(value, str):
        if "\0" in value:
            raise _Misread("the value has a NUL character, which no program can be given", "Remove it.")
        return value
    if isinstance(value, bool) and is_inline:
        raise _Misread("Ansible has read the value as true or false, and lost its spelling", "Put it in quotes.")
    if isinstance(value, bool | float):
        return as_written(value)
    if isinstance(value, int):
        # `+5` has always been passed as 5, and a change would run finished tasks again.
        return str(value)
    if isinstance(value, dict) and list(value.values()) == [None]:
        raise _Misread("YAML reads a word in braces as a mapping", 'Put it in quotes, as in "{lr}".')
    if value is None:
        raise _Misread("the value is missing", 'Put it in quotes, or write "" for an empty one.')
    raise _Misread("the value is not text or a number", "Put it in quotes.")


def _command(word: Reader, value: Any) -> Any:
    if isinstance(value, list):
        return [_read(word, each, at) for at, each in enumerate(value)]
    if not isinstance(value, str):
        remedy = "Put a line in quotes if it has a colon and a space, starts with a brace, or is one word such as true."
        raise _Misread("this is not a list of words, or one line of text", remedy)
    return word(value)


def _environment(word: Reader, value: Any) -> dict[str, str]:
    """A key that has no value, or is no name, may be a piece of a secret. So its place is given by number."""
    if not isinstance(value, dict):
        raise _Misread("the value is not a mapping", "Write it as {NAME: value}.")
    for number, (name, each) in enumerate(value.items(), start=1):
        if each is None or not isinstance(name, str) or not _VARIABLE.fullmatch(name):
            raise _Misread(
                f"entry {number} is not a name with a value",
                "Write {NAME: value}, with letters, digits and _ in the name and a space after the colon. "
                "Put the value in quotes if it is empty, has a comma or starts with a sign such as & or #.",
            )
    return {name: _read(word, each, name) for name, each in value.items()}


def _matrix(read_value: Reader, value: Any) -> Any:
    def values(listed: Any) -> list[str]:
        if not isinstance(listed, list) or not listed:
            raise _Misread("this is not a list of values", "List one or more in brackets, such as [1, 2, 3].")
        return [_read(read_value, each, at) for at, each in enumerate(listed)]

    if not isinstance(value, dict):
        raise _Misread("this is not a mapping", "List the values of each key, such as {seed: [1, 2, 3]}.")
    return {key: _read(values, listed, str(key)) for key, listed in value.items()}


def _matrix_value(is_inline: bool, value: Any) -> str:
    text = _word(is_inline, value)
    return as_written(value) if isinstance(value, int) else text


def _trial(readers: Mapping[str, Reader], value: Any) -> Any:
    if not isinstance(value, dict) or not value:
        raise _Misread("this has no `command` or `scale`", "Write it as {command: [python, short.py], scale: 100}.")
    return {key: _read(readers[key], each, key) if key in readers else each for key, each in value.items()}
