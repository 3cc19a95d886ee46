"""Completes the hosts' surveys with the cluster's side, and decides who changes when. It changes nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...module_utils.converge import converge
from ...module_utils.errors import FarfleetError, InvalidInputs, Refused
from ...module_utils.steps import OptIn, Policy
from ..declarations.scheduler import Scheduler, require_drainable
from ..kubernetes.change import Change, is_drained, require_way_back
from ..kubernetes.client import Cluster, Object, labels_of
from ..kubernetes.labels import NodeLabels, NodeMarks
from ..kubernetes.nodes import all_nodes, pod_name, unknown_node
from .batches import Candidate, form_batches
from .survey import FOLLOWING_CONCERNS, MIG_CONCERNS, Survey

MIG_MANAGER_LABEL = "nvidia.com/gpu.deploy.mig-manager"
MIG_MANAGER_PODS = "app=nvidia-mig-manager"


class ClusterView:
    """One listing of a cluster's nodes serves all of its hosts."""

    def __init__(self, cluster: Cluster) -> None:
        self.api = cluster.connect()
        self.nodes = all_nodes(self.api)

    def node(self, name: str) -> Object:
        if name not in self.nodes:
            raise unknown_node(self.api, name, self.nodes)
        return self.nodes[name]

    @cached_property
    def mig_managers(self) -> dict[str, str]:
        """By node. The label alone says little: the GPU Operator sets it even with its MIG Manager turned off."""
        pods = self.api.items("/api/v1/pods", labelSelector=MIG_MANAGER_PODS)
        return {pod["spec"].get("nodeName"): pod_name(pod) for pod in pods}


@dataclass(frozen=True)
class Standing:
    """Where a host stands with its scheduler."""

    survey: Survey
    is_out: bool = False
    # An earlier run began a change and did not end it.
    is_unfinished: bool = False

    @property
    def has_work(self) -> bool:
        return self.is_unfinished or bool(self.survey.differs)

    @property
    def rolls(self) -> bool:
        return bool(self.survey.scheduler) and (self.survey.is_disruptive or (self.is_out and self.is_unfinished))

    def as_result(self) -> dict[str, Any]:
        survey = self.survey
        followers = [name for name in FOLLOWING_CONCERNS if name in survey.concerns]
        announces = bool(survey.cluster) and survey.changes_devices
        return {
            "differs": survey.differs,
            "steps": survey.steps(),
            "unfinished": self.is_unfinished,
            "drain": survey.needs_drain,
            "max_unavailable": survey.scheduler.limit if survey.scheduler else None,
            "out": survey.needs_drain or self.is_out,
            "converge": list(dict.fromkeys([*filter(survey.converging_steps, survey.differs), *followers])),
            "baseline": survey.baseline(),
            "announce": announces,
            "guarded": self.rolls or self.is_unfinished or announces,
        }


@dataclass
class Rollout:
    views: dict[Cluster, ClusterView] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def plan(self, surveys: Sequence[Survey]) -> dict[str, Any]:
        """Raise with every host's faults, before any host changes."""
        clusters = [each.cluster for each in surveys] + [each.labels.cluster for each in surveys if each.labels]
        self.views = {cluster: ClusterView(cluster) for cluster in dict.fromkeys(clusters) if cluster}
        standings, faults = [], []
        for survey in self._with_limits(surveys):
            try:
                standings.append(self.standing(self.with_labels(survey)))
            except FarfleetError as error:
                faults.append(error)
        if faults:
            raise faults[0] if len(faults) == 1 else InvalidInputs(faults)
        rolling = {each.survey.host: (each, each.survey.scheduler) for each in standings if each.rolls}
        finishing = [s.node_name for each, s in rolling.values() if s and each.is_out and each.is_unfinished]
        candidates = [
            Candidate(host, self._identity(each.survey), scheduler.limit, each.is_out)
            for host, (each, scheduler) in rolling.items()
            if scheduler
        ]
        batches = form_batches(candidates, self._staying_out(standings, finishing))
        return {
            "nodes": {each.survey.host: each.as_result() for each in standings if each.has_work},
            "parallel": [each.survey.host for each in standings if each.has_work and not each.rolls],
            "rolling": [host for batch in batches for host in batch],
            "serial": [len(batch) for batch in batches],
            "finishing": finishing,
            "warnings": self.warnings,
        }

    def _with_limits(self, surveys: Sequence[Survey]) -> list[Survey]:
        """A percentage is of the hosts that declare it, not of a cluster, most of whose nodes may have no GPU."""
        keys = [(self._identity(each), each.scheduler and each.scheduler.max_unavailable) for each in surveys]
        alike = Counter(keys)
        return [
            replace(each, scheduler=each.scheduler.among(alike[key])) if each.scheduler else each
            for each, key in zip(surveys, keys, strict=True)
        ]

    def with_labels(self, survey: Survey) -> Survey:
        wanted = survey.labels
        if not (wanted and wanted.cluster):
            return survey
        view, on_node = self.views[wanted.cluster], survey.concerns["labels"]
        resource = NodeLabels(view.api, wanted.node_name, on_node["labels"], wanted.taints, view.node(wanted.node_name))
        policy = Policy(survey.allow | survey.labels_allow)
        return survey.with_preview("labels", converge([resource], policy, check_mode=True))

    def standing(self, survey: Survey) -> Standing:
        scheduler = survey.scheduler
        if scheduler is None:
            return Standing(survey)
        if survey.needs_drain:
            require_drainable(scheduler)
        if survey.cluster is None:
            return Standing(survey, bool(survey.record), survey.record.get("baseline") is not None)
        view = self.views[survey.cluster]
        node = view.node(scheduler.node_name)
        self._check_mig_manager(survey, scheduler, view, node)
        if survey.needs_drain or survey.changes_devices:
            taints = NodeMarks.of(node).taints
            later = taints.converged(survey.labels.taints) if survey.labels and survey.labels.cluster else taints
            require_way_back(view.api, scheduler.node_name, scheduler.restart_pods, later.values)
        return Standing(survey, is_drained(node), (Change.of(node) or Change()).baseline is not None)

    def _check_mig_manager(self, survey: Survey, scheduler: Scheduler, view: ClusterView, node: Object) -> None:
        if survey.concerns.keys().isdisjoint(MIG_CONCERNS) or labels_of(node).get(MIG_MANAGER_LABEL) != "true":
            return
        if scheduler.node_name not in view.mig_managers:
            return
        conflict = Refused(
            f"the GPU Operator's MIG Manager ({view.mig_managers[scheduler.node_name]}) would undo farfleet's layout",
            where=survey.host,
            remedy="Set migManager.enabled=false for the GPU Operator, or go ahead with the opt-in `takeover`.",
        )
        if survey.steps(*MIG_CONCERNS) and OptIn.TAKEOVER not in survey.allow:
            raise conflict
        self.warnings.append(f"{conflict.where}: {conflict.cause}")

    def _identity(self, survey: Survey) -> Hashable:
        """Two kubeconfigs may lead to one cluster."""
        return self.views[survey.cluster].api.server if survey.cluster else survey.scheduler and survey.scheduler.name

    def _staying_out(self, standings: Sequence[Standing], finishing: Sequence[str]) -> Mapping[Hashable, int]:
        out: dict[Hashable, set[str]] = {
            view.api.server: {name for name, node in view.nodes.items() if is_drained(node)}
            for view in self.views.values()
        }
        for survey in (each.survey for each in standings if each.is_out):
            if survey.scheduler:
                out.setdefault(self._identity(survey), set()).add(survey.scheduler.node_name)
        staying = {identity: names.difference(finishing) for identity, names in out.items()}
        self.warnings += [
            f"{name} was drained by farfleet and stays so: this run does not reach it, or did not drain it"
            for names in staying.values()
            for name in sorted(names)
        ]
        return {identity: len(names) for identity, names in staying.items()}
