"""A variable's value, of which some parts may not be known offline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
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

    def schema_faults(self, schema: str) -> list[FarfleetError]:
        """Return those that stand whatever the unknown parts turn out to be."""
        places: dict[str, Place] = {}

        def locate(place: Place) -> str:
            where = self.locate(place)
            places[where] = tuple(place)
            return where

        def is_certain(fault: FarfleetError) -> bool:
            place = places[fault.where]
            around = [unknown for unknown in self.unknown if tuple(unknown[: len(place)]) == place]
            is_about_keys = fault.cause.endswith(("is missing", "is not known"))
            return not around or is_about_keys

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
