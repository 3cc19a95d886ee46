"""Turns the values that pass between processes into JSON and back, by their fields' types.

Stored formats do not use this: their keys must not change when a field is renamed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Value = TypeVar("Value")
_field_types = cache(get_type_hints)


class JsonValue:
    """For dataclasses. Python 3.9 cannot evaluate `X | None`, so those that a node reads say Optional[X]."""

    def to_json(self) -> dict[str, Any]:
        return _write_fields(self)

    @classmethod
    def from_json(cls: type[Value], data: Mapping[str, Any]) -> Value:
        """A field that is left out gets its default."""
        value: Value = _read_fields(cls, data)
        return value


def _write_fields(value: Any) -> dict[str, Any]:
    return {field.name: _write(getattr(value, field.name)) for field in fields(value)}


def _write(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    if isinstance(value, Mapping):
        return {key: _write(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, frozenset)):
        return list(map(_write, sorted(value) if isinstance(value, frozenset) else value))
    return _write_fields(value) if is_dataclass(value) else value.value if isinstance(value, Enum) else value


def _read_fields(kind: Any, data: Mapping[str, Any]) -> Any:
    return kind(**{name: _read(own, data[name]) for name, own in _field_types(kind).items() if name in data})


def _read(kind: Any, data: Any) -> Any:
    container, inner = get_origin(kind), get_args(kind)
    if data is None or kind is Any:
        return data
    if container in (Mapping, dict):
        return {key: _read(inner[1], item) for key, item in data.items()}
    if container in (Sequence, list, tuple, frozenset):
        return (list if container is Sequence else container)(_read(inner[0], item) for item in data)
    if container:  # A union, which has the type first and None last.
        return _read(inner[0], data)
    if hasattr(kind, "from_json"):
        return kind.from_json(data)
    if hasattr(kind, "_fields"):  # A named tuple travels as a list.
        return kind._make(map(_read, _field_types(kind).values(), data))
    return _read_fields(kind, data) if is_dataclass(kind) else kind(data) if issubclass(kind, Enum) else data
