"""Runs the audit playbook, and works out each host's state from its results."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import error_of_task
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.clusters import ClusterFindings
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.planned_pools import PlannedPools
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.summaries import (
    UNFINISHED,
    busy_notes,
    failure_notes,
    summary_of,
    under_repair,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import MIG_CONCERNS, Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.nodes import Line, NodeSummary

from ..inventory.ansible_runs import TaskResult, preview_playbook
from ..inventory.options import AnsibleOptions

Result = Mapping[str, Any]


class HostState(StrEnum):
    CLEAN = "clean"
    DRIFTED = "drifted"
    PENDING_REBOOT = "pending_reboot"
    UNREACHABLE = "unreachable"
    # The host's variables are wrong, or part of its state could not be read.
    FAILED = "failed"
    # Nothing is left for site.yml to do, but what must use the result is not known to have it.
    UNVERIFIED = "unverified"
    # A card is missing or dead.
    DEGRADED = "degraded"
    # It declares no concern.
    UNMANAGED = "unmanaged"
    UNDER_REPAIR = "under_repair"

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


class ConcernStep(NamedTuple):
    concern: str
    step: Step


@dataclass(frozen=True)
class HostReport:
    name: str
    state: HostState
    summary: NodeSummary
    steps: Sequence[ConcernStep] = ()
    # Reasons why site.yml would refuse the host, and changes that an earlier run left unfinished.
    obstacles: Sequence[str] = ()
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    unverified: Sequence[str] = ()
    degraded: Sequence[str] = ()
    # Why it is under repair.
    repair: str | None = None
    needs_drain: bool = False
    # By concern.
    diff: Mapping[str, Any] = field(default_factory=dict)
    gpus: Sequence[Result] = ()
    # The GPUs whose layout would change, each with its declared layout.
    declared_gpus: Sequence[Result] = ()
    last_pull: Result | None = None

    @property
    def disruption(self) -> Disruption:
        """The worst disruption that fixing the host would cause."""
        order = list(Disruption)
        return max((step.disruption for _, step in self.steps), key=order.index, default=Disruption.NONE)

    @property
    def needs(self) -> list[str]:
        return sorted({opt_in.value for _, step in self.steps for opt_in in step.needs})


@dataclass(frozen=True)
class AuditReport:
    hosts: Sequence[HostReport]
    # The plan files that site.yml would write.
    stale_plans: Sequence[str]
    time: int

    @property
    def counts(self) -> dict[HostState, int]:
        return {state: sum(host.state is state for host in self.hosts) for state in HostState}

    @property
    def exit_status(self) -> int:
        counts = self.counts
        if counts[HostState.FAILED] or counts[HostState.DEGRADED]:
            return 1
        if self.stale_plans or counts[HostState.DRIFTED] or counts[HostState.PENDING_REBOOT]:
            return 3
        return 1 if counts[HostState.UNREACHABLE] or counts[HostState.UNVERIFIED] else 0


def audit(ansible: AnsibleOptions) -> AuditReport:
    return report_of(preview_playbook("audit", ansible))


def report_of(results: Sequence[TaskResult]) -> AuditReport:
    by_module: dict[str, Result] = {}
    last_survey: dict[str, TaskResult] = {}
    for each in results:
        if each.module == "survey":
            last_survey[each.host] = each
        elif each.status == "ok":
            by_module[each.module] = each.result
        else:
            raise error_of_task(each.result, where="the audit could not be finished")
    findings = by_module.get("rollout", {}).get("findings", {})
    hosts = [
        _report_host(Survey.from_json(each.result), ClusterFindings.from_json(findings[name]))
        if each.status == "ok" and name in findings
        else _report_unread_host(each)
        for name, each in sorted(last_survey.items())
    ]
    stale_plans = PlannedPools.from_json(by_module["plan_pools"]).files if "plan_pools" in by_module else {}
    return AuditReport(hosts, sorted(stale_plans), int(time.time()))


def layout(gpu: Result) -> list[str] | None:
    """Return the devices' placements; None while MIG is off."""
    if not gpu["mig_enabled"]:
        return None
    return [
        f"{name}@{instance['start']}"
        for instance in gpu["instances"]
        for name in [device["name"] for device in instance["devices"]] or [f"{instance['profile']} (no device)"]
    ]


def _report_unread_host(outcome: TaskResult) -> HostReport:
    state = HostState.UNREACHABLE if outcome.status == "unreachable" else HostState.FAILED
    error = outcome.message or "The audit ended before this host's turn."
    summary = NodeSummary(outcome.host, state.words, notes=(Line("error", error),))
    return HostReport(outcome.host, state, summary, errors=[error])


def _report_host(on_node: Survey, found: ClusterFindings) -> HostReport:
    if on_node.repair:
        return HostReport(on_node.host, HostState.UNDER_REPAIR, under_repair(on_node), repair=on_node.repair)
    survey = found.added_to(on_node)
    previews = survey.previews
    errors = [str(each) for each in survey.failures if not each.is_refusal]
    obstacles = [str(each) for each in (*survey.refusals, *survey.failures) if each.is_refusal]
    obstacles += [UNFINISHED] if found.is_unfinished else []
    warnings = [*(warning for each in previews.values() for warning in each.warnings), *survey.scheduler_warnings]
    warnings += survey.leftovers
    declared_gpus = _changing_gpus(survey)
    state = _state(survey, declared_gpus, has_errors=bool(errors), has_obstacles=bool(obstacles))
    needs_drain = survey.needs_drain or any(OptIn.DRAIN in step.needs for step in survey.steps())
    notes = [
        *(failure_notes([*survey.failures, *survey.refusals], survey.host) or busy_notes(survey, found.work)),
        *([Line("unfinished", UNFINISHED)] if found.is_unfinished else []),
        *(Line("unverified", reason) for reason in survey.unverified),
        *(Line("warning", warning) for warning in warnings),
    ]
    return HostReport(
        survey.host,
        state,
        summary_of(survey, state.words, notes, is_drained=needs_drain),
        [ConcernStep(concern, step) for concern, preview in previews.items() for step in preview.steps],
        obstacles,
        errors,
        warnings=warnings,
        unverified=survey.unverified,
        degraded=survey.degraded,
        needs_drain=needs_drain,
        diff={concern: preview.diff for concern, preview in previews.items() if preview.after},
        gpus=survey.gpus,
        declared_gpus=declared_gpus,
        last_pull=survey.preview("pull").values.get("last_pull"),
    )


def _state(survey: Survey, declared_gpus: Sequence[Result], *, has_errors: bool, has_obstacles: bool) -> HostState:
    """The first that applies. A missing card is the cause of whatever else is wrong, so it comes first."""
    applies = {
        HostState.DEGRADED: survey.degraded,
        HostState.FAILED: has_errors,
        HostState.PENDING_REBOOT: _awaits_reboot(survey, declared_gpus),
        HostState.DRIFTED: survey.steps() or has_obstacles,
        HostState.UNVERIFIED: survey.unverified,
        HostState.UNMANAGED: not survey.declared,
    }
    return next((state for state, holds in applies.items() if holds), HostState.CLEAN)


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
    is_pending = any(gpu["mig_enabled"] != gpu["mig_pending"] == wanted.get(gpu["uuid"]) for gpu in survey.gpus)
    return is_pending or any(step.disruption == Disruption.REBOOT for step in survey.steps())
