"""Checks data against the JSON Schemas in schemas/, and words the faults for people."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache, reduce
from importlib.resources import files
from itertools import islice
from operator import getitem
from typing import TYPE_CHECKING, Any, cast

from ...module_utils.core.errors import FarfleetError, InvalidInput, InvalidInputs
from .documents import Document, Place
from .yaml_faults import stray_key

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_FAULTS = 50
TYPE_NAMES = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a finite number",
    "boolean": "true or false",
    "null": "empty",
}
# How a value of each type is written.
TYPE_FORMS = {
    "object": "keys and values, as in {key: value}",
    "array": "the items in brackets, as in [a, b]",
    "string": "one piece of text",
    "integer": "digits alone, such as 2",
    "number": "a number with no unit, such as 2.5",
    "boolean": "true or false, without quotes",
    "null": "null",
}
# By the keyword that a value breaks. The gap is for that keyword's own value.
REMEDIES = {
    "minimum": "Give {:,} or more.",
    "exclusiveMinimum": "Give more than {:,}.",
    "maximum": "Give {:,} or less.",
    "minItems": "List at least {:,}.",
    "maxItems": "List at most {:,}.",
    "uniqueItems": "List each item once.",
    "minProperties": "Give at least {:,} of its keys.",
    "maxProperties": "Give at most {:,} keys.",
    "minLength": "Give text of {:,} or more characters.",
    "maxLength": "Shorten it to {:,} characters.",
}
SEE_REFERENCE = "See docs/reference.md for the values that it takes."


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


@cache
def load(name: str) -> dict[str, Any]:
    text = files("ansible_collections.farfleet.node").joinpath("schemas").joinpath(f"{name}.json").read_text("utf-8")
    schema: dict[str, Any] = json.loads(text)
    return schema


def resolved(rule: Mapping[str, Any], name: str) -> tuple[Mapping[str, Any], str]:
    """Follow a rule's `$ref`. Return the whole rule, and the name of the schema that it came from."""
    if "$ref" not in rule:
        return rule, name
    file, _, pointer = rule["$ref"].partition("#")
    name = file.removesuffix(".json") or name
    target, name = resolved(reduce(getitem, pointer.split("/")[1:], load(name)), name)
    return {**target, **{key: value for key, value in rule.items() if key != "$ref"}}, name


def defaults(name: str) -> dict[str, Any]:
    return {key: rule["default"] for key, rule in load(name)["properties"].items() if "default" in rule}


@cache
def validator(name: str) -> Validator:
    """`name` is a schema's, or that of a part of one, as in `workload#/$defs/task`."""
    # Imported here, because Galaxy reads the modules' options from this file without the collection's requirements.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry, Resource

    def is_number(checker: object, value: Any) -> bool:
        return math.isfinite(value) if isinstance(value, float) else _is_integer(value)

    # jsonschema falls back to its own type checks in any schema that names its dialect.
    def contents(schema_name: str) -> dict[str, Any]:
        return {key: value for key, value in load(schema_name).items() if key != "$schema"}

    def retrieve(uri: str) -> Resource[Any]:
        return Resource.opaque(contents(uri.removesuffix(".json")))

    # YAML allows NaN and infinity, which JSON does not. jsonschema takes 2.0 for an integer, which Python does not.
    types = {"integer": lambda checker, value: _is_integer(value), "number": is_number}
    checker = Draft202012Validator.TYPE_CHECKER.redefine_many(types)
    strict = validators.extend(Draft202012Validator, type_checker=checker)  # type: ignore[no-untyped-call]
    file, _, part = name.partition("#")
    root = {"$ref": f"{file}.json#{part}"} if part else contents(name)
    made: Validator = strict(root, registry=Registry(retrieve=retrieve))  # type: ignore[call-arg]
    return made


def faults(name: str, data: Any, locate: Callable[[Place], str]) -> list[FarfleetError]:
    """Return what is wrong with the data. A schema's `x-remedy` is the advice for a value that it rejects."""
    explained = (fault for error in validator(name).iter_errors(data) for fault in _explain(error))
    return [
        InvalidInput(cause, remedy=remedy, where=locate(place))
        for place, cause, remedy in islice(explained, MAX_FAULTS)
    ]


def require_valid(name: str, document: Document) -> None:
    require_none(faults(name, document.data, document.locate))


def require_none(found: Iterable[FarfleetError]) -> None:
    errors = list(islice(found, MAX_FAULTS))
    if errors:
        raise errors[0] if len(errors) == 1 else InvalidInputs(errors)


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return advice for a word that is none of `choices`."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in choices}
    close = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[close[0]]}?" if close else f"Use one of: {', '.join(by_lower_case.values())}."


def shown(value: Any) -> str:
    """Quote a value for an error. A mapping in the wrong place may hold secrets, as may its text, or a URL."""
    if _may_hold_secrets(value):
        return "the value"
    return re.sub(r"://[^/\s]*@", "://***@", repr(value)[:2000])[:80]


def _may_hold_secrets(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_may_hold_secrets, value))
    return isinstance(value, dict) or (isinstance(value, str) and bool(re.search(r"\benv\W{0,2}[:=]", value)))


def _explain(error: ValidationError) -> Iterator[tuple[Place, str, str]]:
    """Yield places, each with a cause and a remedy."""
    from jsonschema.exceptions import best_match

    schema = error.schema if isinstance(error.schema, dict) else {}
    place, advice = list(error.absolute_path), schema.get("x-remedy", "")
    # Of several allowed forms, explain the one that has the value's type.
    likely = [inner for inner in error.context or () if inner.validator != "type" or inner.relative_path]
    if likely and not advice:
        yield from _explain(best_match(likely))
    elif error.validator == "additionalProperties" and "properties" in schema:
        known, patterns = schema["properties"], schema.get("patternProperties", ())
        for key, value in cast("dict[Any, Any]", error.instance).items():
            if key in known or any(re.search(pattern, str(key)) for pattern in patterns):
                continue
            if value is None and (stray := stray_key(key)):
                yield place, *stray
            else:
                remedy = schema.get("x-mistaken", {}).get(str(key).lower()) or suggest(key, known)
                # `NAME=value` may be written for a key by mistake.
                yield [*place, re.sub("(?s)=.*", "=***", str(key))], "this key is not known", remedy
    else:
        cause, remedy = _wording(error, schema)
        yield place, cause, advice or remedy


def _wording(error: ValidationError, schema: Mapping[str, Any]) -> tuple[str, str]:
    value = error.instance
    quoted = shown(value)
    if error.validator == "enum":
        return f"{quoted} is not allowed", suggest("" if value is None else value, schema["enum"])
    if error.validator == "type":
        wanted = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        needs_quotes = "string" in wanted and isinstance(value, bool | int | float)
        remedy = "Put it in quotes." if needs_quotes else f"Write {', or '.join(TYPE_FORMS[name] for name in wanted)}."
        # A value that is marked writeOnly may be a secret.
        subject = "the value" if schema.get("writeOnly") else quoted
        return f"{subject} is not {' or '.join(TYPE_NAMES[name] for name in wanted)}", remedy
    if error.validator == "required":
        key = next(key for key in schema["required"] if error.message.startswith(repr(key)))
        choices = schema.get("properties", {}).get(key, {}).get("enum")
        value_form = f"one of: {', '.join(map(str, choices))}" if choices else "its value"
        return f"{key!r} is missing", f"Add `{key}` there, with {value_form}."
    if error.validator == "const":
        return f"{quoted} is not allowed", f"Write {json.dumps(schema['const'])}."
    if error.validator in ("anyOf", "oneOf", "not", "pattern"):
        subject = "this" if isinstance(value, dict | list) else quoted
        return f"{subject} is not in an allowed form", schema.get("description", SEE_REFERENCE)
    remedy = REMEDIES.get(str(error.validator), SEE_REFERENCE).format(error.validator_value)
    return error.message.replace(repr(value), quoted), remedy
