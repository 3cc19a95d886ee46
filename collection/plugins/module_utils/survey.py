"""Previews every concern of a node in one visit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .agent import handle
from .host import Host
from .steps import Policy


def answer(options: Mapping[str, Any], host: Host, policy: Policy) -> dict[str, Any]:
    """Handle each request in check mode, whatever the run's own mode. Each sees the results before it."""
    results: dict[str, dict[str, Any]] = {}
    for request in options["requests"]:
        own_options = {**request["options"], "previews": dict(results)}
        results[request["name"]] = handle(
            request["name"], own_options, Policy.parse(request["policy"]), check_mode=True
        )
    converged = not any(result["changed"] or result.get("failed") for result in results.values())
    return {"previews": results, "converged": converged}
