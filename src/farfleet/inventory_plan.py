"""Plans for a real pool, as `reconcile` would, and changes nothing."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.errors import FarfleetError, InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.pool import stored
from ansible_collections.farfleet.node.plugins.plugin_utils.schemas import require_none

from .inventory import preview_playbook


def plan_inventory(inventory: Sequence[str], pool: str | None) -> dict[str, Any]:
    """`pool` is a group, or a host that is a pool by itself; it may be left out where there is only one."""
    outcomes = preview_playbook("survey", inventory, limit=pool, variables={"farfleet_return_plans": True})
    surveys = [outcome for outcome in outcomes if outcome.module == "survey" and outcome.status == "ok"]
    planned = next((outcome for outcome in outcomes if outcome.module == "plan_pools"), None)
    if planned is None or planned.status != "ok":
        require_none(FarfleetError(each.message, where=each.host) for each in outcomes if each.status != "ok")
    result = planned.result if planned else {}
    plans = result.get("plans", {})
    require_none(FarfleetError(message) for message in dict.fromkeys(result.get("errors", {}).values()))
    if not plans:
        require_none(FarfleetError(error, where=each.host) for each in surveys for error in each.result["errors"])
        raise InvalidInput("no host that answered has a workload", remedy="Declare `farfleet_reconcile`.")
    if len(plans) > 1:
        raise InvalidInput(f"there are several pools: {', '.join(plans)}", remedy="Choose one with --pool.")
    [(name, plan)] = plans.items()
    if plan is None:
        raise Refused(
            "its plan stands, but not every host could be asked for its share",
            where=f"pool {name}",
            remedy="Try again when all of them are reachable.",
        )
    # In the order of a stored plan, so that reconcile finds the very file that it would have written.
    return dict(json.loads(stored.render(plan)))
