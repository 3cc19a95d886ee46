"""Decides what a node that pulls may do by itself. It sees no other node, and cannot drain."""

from __future__ import annotations

from typing import Any

from ...module_utils.steps import Disruption, OptIn
from .survey import FOLLOWING_CONCERNS, Survey, is_disruptive


def triage(survey: Survey) -> dict[str, Any]:
    """Return the concerns to converge, and under `deferred` why each of the others is left to a controller."""
    deferred = {name: reason for name in survey.differs if (reason := _reason_to_defer(survey, name))}
    own = [name for name in survey.differs if name not in deferred and survey.converging_steps(name)]
    # These are written from what the node has, which is not what the survey foresaw if anything is deferred.
    followers = [name for name in FOLLOWING_CONCERNS if name in survey.concerns and name not in deferred]
    return {"converge": list(dict.fromkeys([*own, *followers])) if survey.differs else [], "deferred": deferred}


def _reason_to_defer(survey: Survey, concern: str) -> str | None:
    if concern == "mlu":
        return "the cards change together with their device plugin, which a controller deploys"
    for step in survey.steps(concern):
        doing = f"{step['target']}: {step['summary']}"
        if step["occupants"]:
            return f"{doing}, which is in use by {', '.join(step['occupants'])}"
        if step["disruption"] == Disruption.REBOOT:
            return f"{doing}, which takes a reboot"
        if OptIn.DRAIN in step["needs"] or (survey.scheduler and is_disruptive(step)):
            return f"{doing}, which takes a drain"
        if step["changes_devices"] and survey.scheduler and survey.scheduler.is_kubernetes:
            return f"{doing}, after which Kubernetes' device plugin has to be restarted"
    return survey.concerns[concern].get("refusal")
