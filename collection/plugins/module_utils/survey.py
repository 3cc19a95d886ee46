"""Previews every concern of a node in one visit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .agent import handle
from .errors import FarfleetError, Refused
from .host import Host
from .steps import Policy, Step


@dataclass(frozen=True)
class NotingPolicy(Policy):
    """Notes a refusal and goes on, so that a report has the whole difference."""

    refusals: list[str] = field(default_factory=list)

    def require(self, steps: Sequence[Step]) -> None:
        try:
            super().require(steps)
        except Refused as error:
            self.refusals.append(str(error).removesuffix(" Nothing was changed."))


def answer(options: Mapping[str, Any], host: Host, policy: Policy) -> dict[str, Any]:
    """Handle each request in check mode, whatever the run's own mode. Each sees the results before it."""
    results: dict[str, dict[str, Any]] = {}
    for request in options["requests"]:
        own_options = {**request["options"], "previews": dict(results)}
        own_policy = (NotingPolicy if options.get("reporting") else Policy).parse(request["policy"])
        results[request["name"]] = handle(request["name"], own_options, own_policy, check_mode=True)
        if isinstance(own_policy, NotingPolicy) and own_policy.refusals:
            results[request["name"]]["refusal"] = own_policy.refusals[0]
    converged = not any(result["changed"] or result.get("failed") for result in results.values())
    return {"previews": results, "converged": converged, "gpus": _gpus(host) if options.get("reporting") else []}


def _gpus(host: Host) -> list[dict[str, Any]]:
    """Return the GPUs as they are; a preview has them as they would be."""
    from .node_info import describe_gpus  # It loads every concern, which site.yml's survey can do without.

    try:
        return list(describe_gpus(Host(host.root, read_only=True))["gpus"])
    except FarfleetError:  # The concerns that need the GPUs have failed with it.
        return []
