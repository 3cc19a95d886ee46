"""Compares hosts with their clusters as a rollout would, but lets no host's fault hide another host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...module_utils.errors import FarfleetError, Refused
from ..kubernetes.client import Cluster
from .rollout import ClusterView, Rollout
from .survey import Survey


def cluster_drift(surveys: Sequence[Survey]) -> dict[str, dict[str, Any]]:
    """Return, by host, the steps for its labels, whether a change is unfinished, and what is in the way."""
    rollout = Rollout()
    unanswering: dict[Cluster, FarfleetError] = {}
    for cluster in dict.fromkeys(cluster for survey in surveys for cluster in _clusters(survey)):
        try:
            rollout.views[cluster] = ClusterView(cluster)
        except FarfleetError as error:
            unanswering[cluster] = error
    found: dict[str, dict[str, Any]] = {}
    for survey in surveys:
        faults = [unanswering[cluster] for cluster in _clusters(survey) if cluster in unanswering]
        result = found[survey.host] = {"label_steps": [], "unfinished": False, "drain": survey.needs_drain}
        if not faults:
            faults = _compare(rollout, survey, result)
        result["obstacles"] = [str(fault) for fault in faults if isinstance(fault, Refused)]
        result["errors"] = [str(fault) for fault in faults if not isinstance(fault, Refused)]
        result["warnings"], rollout.warnings = rollout.warnings, []
    return found


def _compare(rollout: Rollout, survey: Survey, result: dict[str, Any]) -> list[FarfleetError]:
    faults = []
    on_node = survey.concerns.get("labels", {})
    try:
        if "labels" in on_node:
            without_steps = replace(survey, concerns={"labels": {**on_node, "steps": []}})
            result["label_steps"] = rollout.with_labels(without_steps).steps("labels")
    except FarfleetError as error:
        result["label_steps"] = error.details.get("steps", [])
        faults.append(error)
    try:
        result["unfinished"] = rollout.standing(survey).is_unfinished
    except FarfleetError as error:
        faults.append(error)
    return faults


def _clusters(survey: Survey) -> list[Cluster]:
    return [cluster for cluster in (survey.cluster, survey.labels.cluster if survey.labels else None) if cluster]
