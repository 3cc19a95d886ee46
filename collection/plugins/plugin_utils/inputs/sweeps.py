"""Expands a task's `matrix` into one task for each combination of its values."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from ...module_utils.core.errors import InvalidInput
from . import schemas
from .manifest_entries import Entry
from .templates import Template, shell_template, text_template

_FILLED_KEYS = ("name", "command", "trial_command", "env", "dir", "image")
# What a value costs beside its text, in characters, so that a great many short ones count too.
_OVERHEAD = 8


class Sweep:
    """A checked task that has a `matrix`."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.name: str = entry["name"]
        self._matrix: Mapping[str, list[str]] = entry["matrix"]
        self._templates = {key: self._compile(key, entry[key]) for key in _FILLED_KEYS if key in entry}
        self._varying = {key: each for key, each in self._templates.items() if any(t.gaps for t in _leaves(each))}
        self._in_name = set(self._templates["name"].keys)

    @property
    def count(self) -> int:
        return math.prod(map(len, self._matrix.values()))

    @property
    def characters(self) -> int:
        """Return about how much text the tasks will have, without making them."""
        usual = {key: sum(map(len, values)) // len(values) for key, values in self._matrix.items()}
        gaps = sum(usual[key] for template in _leaves(self._templates) for key in template.keys)
        return self.count * (gaps + size_of({**self._entry, "matrix": list(self._matrix)}))

    @property
    def unnamed_keys(self) -> list[str]:
        """Return the keys that vary and are not in the name."""
        return [key for key, values in self._matrix.items() if len(values) > 1 and key not in self._in_name]

    def combinations(self) -> Iterator[tuple[str, ...]]:
        """The last key varies fastest."""
        return product(*self._matrix.values())

    def filled(self, combination: tuple[str, ...]) -> Entry:
        entry = {**self._entry, **_filled(self._varying, dict(zip(self._matrix, combination, strict=True)))}
        _require_usable(entry)
        return entry

    def describe(self, combination: tuple[str, ...]) -> str:
        """A value that goes into `env` is a secret, unless the name shows it anyway."""
        secret = {key for each in _leaves(self._templates.get("env", {})) for key in each.keys} - self._in_name
        pairs = zip(self._matrix, combination, strict=True)
        return ", ".join(f"{key}=***" if key in secret else f"{key}={repr(value)[1:-1]:.40}" for key, value in pairs)

    def _compile(self, key: str, value: Any) -> Any:
        if isinstance(value, str):
            return (shell_template if key.endswith("command") else text_template)(value, self._matrix)
        if isinstance(value, list):
            return [text_template(word, self._matrix) for word in value]
        return {name: text_template(text, self._matrix) for name, text in value.items()}


def size_of(value: Any) -> int:
    """Return about how many characters a value takes."""
    if isinstance(value, dict):
        return sum(len(key) + size_of(each) for key, each in value.items())
    if isinstance(value, list):
        return sum(map(size_of, value))
    return _OVERHEAD + (len(value) if isinstance(value, str) else 0)


def _leaves(templates: Any) -> Iterator[Template]:
    if isinstance(templates, Template):
        yield templates
    else:
        for each in templates.values() if isinstance(templates, dict) else templates:
            yield from _leaves(each)


def _filled(templates: Any, values: Mapping[str, str]) -> Any:
    if isinstance(templates, Template):
        return templates.fill(values)
    if isinstance(templates, list):
        return [each.fill(values) for each in templates]
    return {key: _filled(each, values) for key, each in templates.items()}


def _require_usable(entry: Entry) -> None:
    rule, name = schemas.load("workload")["$defs"]["name"], entry["name"]
    if len(name) > rule["maxLength"] or not re.search(rule["pattern"], name):
        remedy = f"A name is one line of 1 to {rule['maxLength']} characters. Change it, or the value."
        raise InvalidInput(f"the name becomes {name!r:.80}", remedy=remedy)
    for key in ("dir", "image"):
        if entry.get(key) == "":
            raise InvalidInput(f"`{key}` becomes empty", remedy="Give that key of the matrix a value.")
