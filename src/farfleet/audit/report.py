"""Sorts hosts by what the audit playbook found."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.errors import FarfleetError, Refused
from ansible_collections.farfleet.node.plugins.module_utils.steps import Disruption
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.survey import MIG_CONCERNS

from ..inventory import Outcome, preview_playbook

Result = Mapping[str, Any]
FLEET_MODULES = ("plan_pools", "mlu_pools", "cluster_drift")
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


@dataclass(frozen=True)
class HostReport:
    name: str
    state: State
    # Each is a module's step, with its `concern`.
    steps: Sequence[Result] = ()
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
        return max((Disruption(step["disruption"]) for step in self.steps), key=order.index, default=Disruption.NONE)

    @property
    def needs(self) -> list[str]:
        return sorted({opt_in for step in self.steps for opt_in in step["needs"]})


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


def report_of(outcomes: Sequence[Outcome]) -> Report:
    fleet: dict[str, Result] = {}
    by_host: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.module not in FLEET_MODULES:
            by_host[outcome.host].append(outcome)
        elif outcome.status == "ok":
            fleet[outcome.module] = outcome.result
        else:
            raise FarfleetError(f"the audit could not be finished: {outcome.message}")
    hosts = [_host(name, by_host[name][-1], fleet) for name in sorted(by_host)]
    return Report(hosts, sorted(fleet.get("plan_pools", {}).get("files", ())), int(time.time()))


def layout(gpu: Result) -> list[str] | None:
    """Return the devices' placements; None while MIG is off."""
    if not gpu["mig_enabled"]:
        return None
    return [
        f"{name}@{instance['start']}"
        for instance in gpu["instances"]
        for name in [device["name"] for device in instance["devices"]] or [f"{instance['profile']} (no device)"]
    ]


def _host(name: str, last: Outcome, fleet: Mapping[str, Result]) -> HostReport:
    if last.status == "unreachable":
        return HostReport(name, State.UNREACHABLE, errors=[last.message])
    if last.module != "approve" or "concerns" not in last.result or "cluster_drift" not in fleet:
        return HostReport(name, State.FAILED, errors=[last.message or "The audit ended before this host's turn."])
    survey, pools, cluster = last.result, fleet["plan_pools"], fleet["cluster_drift"]["hosts"][name]
    plugin = fleet["mlu_pools"]["hosts"].get(name, {"steps": [], "errors": [], "warnings": []})
    concerns = survey["concerns"]
    stepping = [*((key, preview.get("steps", ())) for key, preview in concerns.items())]
    stepping += [("mlu", plugin["steps"]), ("labels", cluster["label_steps"])]
    steps = [{"concern": concern, **step} for concern, own in stepping for step in own]
    obstacles = [
        *(preview["refusal"] for preview in concerns.values() if "refusal" in preview),
        *(each["msg"] for each in concerns.values() if each.get("error", {}).get("kind") == Refused.kind),
        *([pools["errors"][name]] if name in pools["refused"] else []),
        # Only a refusal comes with the steps.
        *(plugin["errors"] if plugin["steps"] else []),
        *cluster["obstacles"],
        *([UNFINISHED] if cluster["unfinished"] else []),
    ]
    faults = dict.fromkeys([*survey["errors"], *plugin["errors"], *cluster["errors"]])
    errors = [fault for fault in faults if fault not in obstacles]
    present = {gpu["uuid"]: gpu for gpu in survey["gpus"]}
    declared = {
        gpu["uuid"]: gpu
        for concern in MIG_CONCERNS
        for gpu in concerns.get(concern, {}).get("gpus", ())
        if gpu["uuid"] in present and layout(gpu) != layout(present[gpu["uuid"]]) and concerns[concern]["steps"]
    }
    is_staged = any(
        present[uuid]["mig_enabled"] != present[uuid]["mig_pending"] == gpu["mig_enabled"]
        for uuid, gpu in declared.items()
    )
    if errors:
        state = State.FAILED
    elif is_staged or any(step["disruption"] == Disruption.REBOOT for step in steps):
        state = State.PENDING_REBOOT
    else:
        state = State.DRIFTED if steps or obstacles else State.CLEAN
    return HostReport(
        name,
        state,
        steps,
        obstacles,
        errors,
        warnings=[each for part in (*concerns.values(), plugin, cluster) for each in part.get("warnings", ())],
        needs_drain=cluster["drain"] or any("drain" in step["needs"] for step in steps),
        diff={key: preview["diff"] for key, preview in concerns.items() if preview.get("steps") and "diff" in preview},
        gpus=survey["gpus"],
        declared_gpus=sorted(declared.values(), key=lambda gpu: gpu["index"]),
        last_pull=concerns.get("pull", {}).get("last_pull"),
    )
