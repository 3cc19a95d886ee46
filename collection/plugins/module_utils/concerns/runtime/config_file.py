"""An engine's configuration file, edited one key at a time so that the rest stays as the site wrote it."""

from __future__ import annotations

import copy
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...core.errors import NodeFault, Unsupported

MAX_CHARACTERS = 2**20

Key = tuple[str, ...]
Table = MutableMapping[str, Any]


@dataclass(frozen=True)
class ConfigFile(ABC):
    path: str
    # None where there is no such file.
    text: str | None

    @abstractmethod
    def _parse(self, text: str) -> dict[str, Any]: ...

    @abstractmethod
    def _edits(self, text: str, key: Key, value: Any) -> Iterator[str]:
        """Yield texts that may have `value` at `key` and be otherwise the same, the best first."""

    @cached_property
    def data(self) -> dict[str, Any]:
        text = self.text or ""
        if len(text) > MAX_CHARACTERS:
            raise NodeFault(
                "the file is larger than 1 MiB",
                where=self.path,
                remedy="Check that this is the container engine's configuration file.",
            )
        try:
            return self._parse(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            raise NodeFault(
                f"the file cannot be parsed: {error}",
                where=self.path,
                remedy="Correct its syntax on the node, and run again.",
            ) from error

    def get(self, key: Key) -> Any:
        """Return the value at `key`, or None."""
        value: Any = self.data
        for depth, name in enumerate(key):
            value = self._as_table(value, key[:depth]).get(name)
        return value

    def table(self, key: Key) -> dict[str, Any]:
        return self._as_table(self.get(key), key)

    def with_value(self, key: Key, value: Any) -> ConfigFile:
        """Return the file with `value` at `key`. None takes the key out."""
        if self.get(key) == value:
            return self
        expected = copy.deepcopy(self.data)
        _put(expected, key, value)
        for text in self._edits((self.text or "").replace("\r\n", "\n"), key, value):
            edited = replace(self, text=text.replace("\n", "\r\n") if "\r\n" in (self.text or "") else text)
            with suppress(NodeFault):
                if edited.get(key) == value and without_empty_tables(edited.data) == without_empty_tables(expected):
                    return edited
        raise Unsupported(
            f"{dotted(key)} cannot be changed without disturbing other settings",
            where=self.path,
            remedy="Write the tables that contain this key with [headers], not inline or as dotted keys.",
        )

    def _as_table(self, value: Any, key: Key) -> dict[str, Any]:
        if value is not None and not isinstance(value, dict):
            raise NodeFault(
                f"{dotted(key)} is not a mapping", where=self.path, remedy="Make it one or remove it, and run again."
            )
        return value or {}


class JsonFile(ConfigFile):
    def _parse(self, text: str) -> dict[str, Any]:
        data = json.loads(text, object_pairs_hook=_unique_keys)
        if not isinstance(data, dict):
            raise ValueError("it does not hold a JSON object")
        return data

    def _edits(self, text: str, key: Key, value: Any) -> Iterator[str]:
        document = copy.deepcopy(self.data)
        _put(document, key, value)
        second_line = [*text.strip().splitlines(), "", ""][1]
        indent = second_line.removesuffix(second_line.lstrip()) or "    "
        yield json.dumps(document, indent=indent, ensure_ascii=False) + "\n"


class TomlFile(ConfigFile):
    """tomlkit is slow to import, and a Docker node never needs it."""

    @classmethod
    def holding(cls, path: str, data: Mapping[str, Any]) -> TomlFile:
        import tomlkit

        return cls(path, tomlkit.dumps(data))

    def _parse(self, text: str) -> dict[str, Any]:
        import tomlkit

        try:
            return tomlkit.parse(text).unwrap()
        except tomlkit.exceptions.TOMLKitError as error:
            raise ValueError(error) from error

    def _edits(self, text: str, key: Key, value: Any) -> Iterator[str]:
        import tomlkit

        # To tomlkit, the comment above a table belongs to the table before. So whole tables come and go as text.
        found = self.get(key)
        if found is None and isinstance(value, dict):
            yield text.removesuffix("\n") + "\n\n" * bool(text) + tomlkit.dumps(nested(key, value))
        elif value is None and isinstance(found, dict):
            section = tomlkit.dumps(nested(key, found))
            yield text.replace(f"\n\n{section}", "\n", 1) if f"\n\n{section}" in text else text.replace(section, "", 1)
        with suppress(ValueError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(text)
            _put(document, key, value)
            yield document.as_string()


def nested(key: Key, value: Any) -> Any:
    return {key[0]: nested(key[1:], value)} if key else value


def dotted(key: Key) -> str:
    return ".".join(json.dumps(name) if "." in name else name for name in key)


def merged(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Lay tables over one another, the last on top."""
    result: dict[str, Any] = {}
    for table in tables:
        for name, value in table.items():
            both_tables = isinstance(value, dict) and isinstance(result.get(name), dict)
            result[name] = merged([result[name], value]) if both_tables else value
    return result


def without_empty_tables(table: Mapping[str, Any]) -> dict[str, Any]:
    pruned = {name: without_empty_tables(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in pruned.items() if value != {}}


def _put(table: Table, key: Key, value: Any) -> None:
    name, rest = key[0], key[1:]
    if rest and table.get(name) is not None:
        _put(table[name], rest, value)
    elif value is None:
        del table[name]
    else:
        table[name] = nested(rest, value)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {name!r} is repeated")
    return dict(pairs)
