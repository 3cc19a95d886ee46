"""Compares surveyed hosts with their schedulers, reading each cluster once. One host's fault hides no other host."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...module_utils.core.converge import preview
from ...module_utils.core.errors import Failure, FarfleetError, Refused
from ...module_utils.core.json_value import JsonValue
from ...module_utils.core.outcome import Preview
from ...module_utils.core.steps import OptIn, Policy
from ..concerns.labels.node_labels import NodeLabels
from ..concerns.scheduler.change_record import is_drained, record_of, require_way_back
from ..concerns.scheduler.declaration import Scheduler, require_drainable
from ..kubernetes.client import Cluster, Object, labels_of
from ..kubernetes.labels import NodeMarks
from ..kubernetes.nodes import all_nodes, unknown_node
from ..kubernetes.pods import pod_name
from .survey import MIG_CONCERNS, Survey

MIG_MANAGER_LABEL = "nvidia.com/gpu.deploy.mig-manager"
MIG_MANAGER_PODS = "app=nvidia-mig-manager"


@dataclass(frozen=True)
class ClusterFindings(JsonValue):
    """What is learnt of one host from its scheduler."""

    # The cluster's side of its concerns: the Node's labels, and the MLU device plugin.
    previews: Mapping[str, Preview] = field(default_factory=dict)
    faults: tuple[Failure, ...] = ()
    warnings: tuple[str, ...] = ()
    is_drained: bool = False
    # An earlier run began a change and did not end it.
    is_unfinished: bool = False

    def added_to(self, survey: Survey) -> Survey:
        return replace(survey.plus(self.previews), faults=survey.faults + self.faults)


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


class Clusters:
    def __init__(self, surveys: Sequence[Survey]) -> None:
        self._views: dict[Cluster, ClusterView] = {}
        self._unreachable: dict[Cluster, Failure] = {}
        for cluster in dict.fromkeys(cluster for survey in surveys for cluster in survey.membership.clusters):
            try:
                self._views[cluster] = ClusterView(cluster)
            except FarfleetError as error:
                self._unreachable[cluster] = error.failure

    def identity(self, survey: Survey) -> Hashable:
        """The same for hosts of one cluster, which two kubeconfigs may both lead to."""
        cluster, scheduler = survey.membership.cluster, survey.membership.scheduler
        return self._views[cluster].api.server if cluster else scheduler and scheduler.name

    def drained_nodes(self) -> dict[Hashable, set[str]]:
        """Return, by cluster, the Nodes that farfleet has drained, whether or not they are in this run."""
        views = self._views.values()
        return {view.api.server: {name for name, node in view.nodes.items() if is_drained(node)} for view in views}

    def findings(self, survey: Survey, mlu_plugin: Preview | None = None) -> ClusterFindings:
        previews = {"mlu": mlu_plugin} if mlu_plugin else {}
        if faults := [self._unreachable[each] for each in survey.membership.clusters if each in self._unreachable]:
            return ClusterFindings(previews, tuple(faults))
        previews |= self._labels(survey)
        try:
            return replace(self._scheduling(survey.plus(previews)), previews=previews)
        except FarfleetError as error:
            return ClusterFindings(previews, (error.failure,))

    def _labels(self, survey: Survey) -> dict[str, Preview]:
        membership, on_node = survey.membership, survey.preview("labels").values
        wanted = membership.labels
        if not (wanted and wanted.cluster and "labels" in on_node):
            return {}
        view, name = self._views[wanted.cluster], wanted.node_name
        try:
            resource = NodeLabels(view.api, name, on_node["labels"], wanted.taints, view.node(name))
            return {"labels": preview([resource], Policy(membership.allow | membership.labels_allow))}
        except FarfleetError as error:
            return {"labels": Preview(failure=error.failure)}

    def _scheduling(self, survey: Survey) -> ClusterFindings:
        """Raise if the node could not be drained, or brought back, for its change."""
        scheduler, cluster, labels = survey.membership.scheduler, survey.membership.cluster, survey.membership.labels
        if scheduler is None:
            return ClusterFindings()
        if survey.needs_drain:
            require_drainable(scheduler)
        if cluster is None:
            record = survey.drain_record
            return ClusterFindings(is_drained=bool(record), is_unfinished=record.get("baseline") is not None)
        view = self._views[cluster]
        node = view.node(scheduler.node_name)
        warnings = _check_mig_manager(survey, scheduler, view)
        if survey.needs_drain or survey.changes_devices:
            taints = NodeMarks.of(node).taints
            later = taints.converged(labels.taints) if labels and labels.cluster else taints
            require_way_back(view.api, scheduler.node_name, scheduler.restart_pods, later.values)
        is_unfinished = record_of(node).baseline is not None
        return ClusterFindings(warnings=warnings, is_drained=is_drained(node), is_unfinished=is_unfinished)


def _check_mig_manager(survey: Survey, scheduler: Scheduler, view: ClusterView) -> tuple[str, ...]:
    """Refuse a change that MIG Manager would undo. Where nothing changes, or with `takeover`, return a warning."""
    name = scheduler.node_name
    is_enabled = labels_of(view.node(name)).get(MIG_MANAGER_LABEL) == "true"
    if survey.previews.keys().isdisjoint(MIG_CONCERNS) or not is_enabled or name not in view.mig_managers:
        return ()
    cause = f"the GPU Operator's MIG Manager ({view.mig_managers[name]}) would undo farfleet's layout"
    if survey.steps(*MIG_CONCERNS) and OptIn.TAKEOVER not in survey.membership.allow:
        remedy = "Set migManager.enabled=false for the GPU Operator, or go ahead with the opt-in `takeover`."
        raise Refused(cause, where=survey.host, remedy=remedy)
    return (f"{survey.host}: {cause}",)
