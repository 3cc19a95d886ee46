"""Joins the results of one task's parts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def combined(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    parts = (first, second)
    return {
        **first,
        **second,
        "changed": any(part.get("changed") for part in parts),
        "steps": [step for part in parts for step in part.get("steps", ())],
        "diff": {
            side: {name: view for part in parts for name, view in part.get("diff", {}).get(side, {}).items()}
            for side in ("before", "after")
        },
    }
