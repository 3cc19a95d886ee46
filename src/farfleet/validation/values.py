"""A variable's value, of which some parts may not be known offline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.conversion import converted_variable
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Place

# Options that no offline check of another option depends on.
INDEPENDENT_KEYS = (
    *("allow", "context", "devices", "image", "kubeconfig", "labels", "lock_timeout"),
    *("node_name", "nodes", "path", "render_to", "toolkit"),
)


class _Unknown:
    def __repr__(self) -> str:
        return "<unchecked>"


UNKNOWN = _Unknown()


@dataclass(frozen=True)
class Value:
    data: Any
    # The places that hold UNKNOWN.
    unknown: tuple[Place, ...]
    locate: Callable[[Place], str]

    def converted(self, variable: str) -> Value:
        """Return the value as a run reads it. Its parts move where a single item becomes a list."""
        data = converted_variable(variable, self.data)
        unknown = tuple(places_of(UNKNOWN, data)) if self.unknown else ()
        return Value(data, unknown, lambda place: self.locate(_as_written(place, self.data)))

    def schema_faults(self, schema: str) -> list[FarfleetError]:
        """Return the faults that remain whatever the unknown parts turn out to be."""
        places: dict[str, Place] = {}

        def locate(place: Place) -> str:
            where = self.locate(place)
            places[where] = tuple(place)
            return where

        def is_certain(fault: FarfleetError) -> bool:
            place = places[fault.where]
            has_unknown_part = any(tuple(unknown[: len(place)]) == place for unknown in self.unknown)
            return not has_unknown_part or fault.cause.endswith(("is missing", "is not known"))

        return [fault for fault in schemas.faults(schema, self.data, locate) if is_certain(fault)]

    def known_part(self) -> Value | None:
        """Leave out the list entries and options with something unknown; None if the rest may depend on them."""
        if not self.unknown:
            return self
        if not isinstance(self.data, dict):
            return None
        data, kept = dict(self.data), {}
        for key in {place[0] for place in self.unknown}:
            inner = {place[1] for place in self.unknown if place[0] == key and len(place) > 1}
            if key == "labels" and inner:
                data[key] = {name: value for name, value in data[key].items() if name not in inner}
            elif key in INDEPENDENT_KEYS:
                del data[key]
            elif isinstance(data[key], list) and len(inner) < len(data[key]):
                kept[key] = [position for position in range(len(data[key])) if position not in inner]
                data[key] = [data[key][position] for position in kept[key]]
            else:
                return None

        def locate(place: Place) -> str:
            if len(place) > 1 and place[0] in kept:
                place = [place[0], kept[place[0]][int(place[1])], *place[2:]]
            return self.locate(place)

        return Value(data, (), locate)


def places_of(wanted: object, data: Any) -> Iterator[Place]:
    if data == wanted:
        yield ()
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from ((key, *inner) for inner in places_of(wanted, item))


def _as_written(place: Place, written: Any) -> Place:
    """Leave out the index 0 wherever the user wrote one mapping in place of a list."""
    if not place or not isinstance(written, dict | list):
        return place
    key, rest = place[0], place[1:]
    items = written if isinstance(written, dict) else dict(enumerate(written))
    if key == 0 and isinstance(written, dict) and key not in written:
        return _as_written(rest, written)
    return (key, *_as_written(rest, items.get(key)))
