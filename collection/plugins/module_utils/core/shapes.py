"""Checks stored JSON before it is used, so that a damaged file is named and never half believed.

A shape is one of:
- a type, where `float` takes a whole number too;
- a set of the values allowed;
- `[shape]` for a list, or a tuple of shapes for a list of fixed length;
- `{str: shape}` for a mapping with any keys;
- a mapping of keys to shapes. A key that ends in `?` may be left out, and further keys are allowed;
- `Nullable(shape)`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Shape = Any


@dataclass(frozen=True)
class Nullable:
    shape: Shape


class WrongShape(ValueError):
    """It names the place and never the value, which may be a secret."""

    def __init__(self, fault: str, *path: object) -> None:
        super().__init__(f"`{'.'.join(map(str, path))}` {fault}" if path else f"it {fault}")
        self.fault, self.path = fault, path


def require_shape(value: Any, shape: Shape) -> None:
    if isinstance(shape, Nullable):
        if value is not None:
            require_shape(value, shape.shape)
    elif isinstance(shape, type):
        _require(isinstance(value, (int, float) if shape is float else shape), value)
    elif isinstance(shape, set):
        _require(isinstance(value, str) and value in shape, value)
    else:
        for key, own in _parts(value, shape):
            try:
                require_shape(value[key], own)
            except WrongShape as error:
                raise WrongShape(error.fault, key, *error.path) from None


def _parts(value: Any, shape: Shape) -> list[tuple[Any, Shape]]:
    """Return the keys or positions that `value` has, each with its shape."""
    if isinstance(shape, dict):
        _require(isinstance(value, dict), value)
        if str in shape:
            return [(key, shape[str]) for key in value]
        if missing := [key for key in shape if key not in value and key[-1] != "?"]:
            raise WrongShape("is missing", missing[0])
        return [(name, own) for key, own in shape.items() if (name := key.rstrip("?")) in value]
    _require(isinstance(value, list) and (isinstance(shape, list) or len(value) == len(shape)), value)
    return list(enumerate(shape * len(value) if isinstance(shape, list) else shape))


def _require(is_right: bool, value: Any) -> None:
    if not is_right:
        raise WrongShape("is null" if value is None else "has the wrong kind of value")
