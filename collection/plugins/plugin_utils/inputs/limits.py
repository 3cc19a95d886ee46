"""Refuses a file that would take too much memory or stack once it is read."""

from typing import Any

import yaml

MAX_VALUES = 3_000_000
MAX_DEPTH = 50
# Of all text, once aliases or a manifest's sweeps are expanded.
MAX_CHARACTERS = 128 * 2**20
TOO_DEEP = f"this exceeds the limit of {MAX_DEPTH} levels of lists and mappings"


class OverLimit(yaml.MarkedYAMLError):
    pass


def require_modest_yaml(text: str | bytes) -> None:
    """Count values and characters as if aliases were expanded, without expanding them."""
    values = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    unclosed: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            anchored[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values, characters))
            values += 1
            # An alias inside its own anchor expands without end.
            anchored[event.anchor] = MAX_VALUES + 1, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unclosed.pop()
            anchored[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.AliasEvent):
            more_values, more_characters = anchored.get(event.anchor, (1, 0))
            values, characters = values + more_values, characters + more_characters
        if len(unclosed) > MAX_DEPTH:
            raise OverLimit(problem=TOO_DEEP, problem_mark=event.start_mark)  # type: ignore[arg-type]
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{MAX_CHARACTERS // 2**20} MiB of text"
            problem = f"with aliases expanded, this exceeds the limit of {limit}"
            raise OverLimit(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def is_too_deep(data: Any) -> bool:
    """For JSON, and for YAML whose aliases nest one inside the next."""
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        contents = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in contents for item in items if isinstance(item, (dict, list))]
    return bool(level)
