"""Sorts hosts by what the audit playbook found."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.clusters import ClusterFindings
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.planned_pools import PlannedPools
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import MIG_CONCERNS, Survey

from ..inventory import TaskResult, preview_playbook

Result = Mapping[str, Any]
UNFINISHED = "An earlier run began a change on this node and did not end it."


class State(StrEnum):
    CLEAN = "clean"
    DRIFTED = "drifted"
    PENDING_REBOOT = "pending_reboot"
    UNREACHABLE = "unreachable"
    # Its variables are wrong, or something of it could not be read.
    FAILED = "failed"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


class ConcernStep(NamedTuple):
    concern: str
    step: Step


@dataclass(frozen=True)
class HostReport:
    name: str
    state: State
    steps: Sequence[ConcernStep] = ()
    # What would make site.yml refuse, or what it has yet to finish.
    obstacles: Sequence[str] = ()
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    needs_drain: bool = False
    # By concern.
    diff: Mapping[str, Any] = field(default_factory=dict)
    gpus: Sequence[Result] = ()
    # Those whose layout would change, as they would be.
    declared_gpus: Sequence[Result] = ()
    last_pull: Result | None = None

    @property
    def disruption(self) -> Disruption:
        """The worst that fixing it would cause."""
        order = list(Disruption)
        return max((step.disruption for _, step in self.steps), key=order.index, default=Disruption.NONE)

    @property
    def needs(self) -> list[str]:
        return sorted({opt_in.value for _, step in self.steps for opt_in in step.needs})


@dataclass(frozen=True)
class Report:
    hosts: Sequence[HostReport]
    # The plan files that site.yml would write.
    stale_plans: Sequence[str]
    time: int

    @property
    def counts(self) -> dict[State, int]:
        return {state: sum(host.state is state for host in self.hosts) for state in State}

    @property
    def exit_status(self) -> int:
        counts = self.counts
        if counts[State.FAILED]:
            return 1
        if self.stale_plans or counts[State.DRIFTED] or counts[State.PENDING_REBOOT]:
            return 3
        return 1 if counts[State.UNREACHABLE] else 0


def audit(inventory: Sequence[str], limit: str | None = None) -> Report:
    return report_of(preview_playbook("audit", inventory, limit))


def report_of(results: Sequence[TaskResult]) -> Report:
    for_all: dict[str, Result] = {}
    last: dict[str, TaskResult] = {}
    for each in results:
        if each.module == "survey":
            last[each.host] = each
        elif each.status == "ok":
            for_all[each.module] = each.result
        else:
            raise FarfleetError(f"the audit could not be finished: {each.message}")
    findings = for_all.get("rollout", {}).get("findings", {})
    hosts = [
        host_report(Survey.from_json(each.result), ClusterFindings.from_json(findings[name]))
        if each.status == "ok" and name in findings
        else _unread(each)
        for name, each in sorted(last.items())
    ]
    stale_plans = PlannedPools.from_json(for_all["plan_pools"]).files if "plan_pools" in for_all else {}
    return Report(hosts, sorted(stale_plans), int(time.time()))


def layout(gpu: Result) -> list[str] | None:
    """Return the devices' placements; None while MIG is off."""
    if not gpu["mig_enabled"]:
        return None
    return [
        f"{name}@{instance['start']}"
        for instance in gpu["instances"]
        for name in [device["name"] for device in instance["devices"]] or [f"{instance['profile']} (no device)"]
    ]


def _unread(last: TaskResult) -> HostReport:
    state = State.UNREACHABLE if last.status == "unreachable" else State.FAILED
    return HostReport(last.host, state, errors=[last.message or "The audit ended before this host's turn."])


def host_report(on_node: Survey, found: ClusterFindings) -> HostReport:
    survey = found.added_to(on_node)
    previews, steps = survey.previews, survey.steps()
    errors = [str(each) for each in survey.failures if not each.is_refusal]
    obstacles = [str(each) for each in (*survey.refusals, *survey.failures) if each.is_refusal]
    obstacles += [UNFINISHED] if found.is_unfinished else []
    declared_gpus = _changing_gpus(survey)
    if errors:
        state = State.FAILED
    elif _awaits_reboot(survey, declared_gpus):
        state = State.PENDING_REBOOT
    else:
        state = State.DRIFTED if steps or obstacles else State.CLEAN
    return HostReport(
        survey.host,
        state,
        [ConcernStep(concern, step) for concern, preview in previews.items() for step in preview.steps],
        obstacles,
        errors,
        warnings=[*(warning for preview in previews.values() for warning in preview.warnings), *found.warnings],
        needs_drain=survey.needs_drain or any(OptIn.DRAIN in step.needs for step in steps),
        diff={concern: preview.diff for concern, preview in previews.items() if preview.after},
        gpus=survey.gpus,
        declared_gpus=declared_gpus,
        last_pull=survey.preview("pull").values.get("last_pull"),
    )


def _changing_gpus(survey: Survey) -> list[Result]:
    present = {gpu["uuid"]: gpu for gpu in survey.gpus}
    declared = {
        gpu["uuid"]: gpu
        for preview in map(survey.preview, MIG_CONCERNS)
        for gpu in preview.values.get("gpus", ())
        if preview.steps and gpu["uuid"] in present and layout(gpu) != layout(present[gpu["uuid"]])
    }
    return sorted(declared.values(), key=lambda gpu: gpu["index"])


def _awaits_reboot(survey: Survey, declared_gpus: Sequence[Result]) -> bool:
    """True if a step reboots, or a GPU's declared MIG mode is set and not yet in effect."""
    wanted = {gpu["uuid"]: gpu["mig_enabled"] for gpu in declared_gpus}
    is_staged = any(gpu["mig_enabled"] != gpu["mig_pending"] == wanted.get(gpu["uuid"]) for gpu in survey.gpus)
    return is_staged or any(step.disruption == Disruption.REBOOT for step in survey.steps())
