"""Compares surveyed hosts with their schedulers, reading each cluster once. One host's fault hides no other host."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils.core.converge import preview
from ...module_utils.core.errors import Failure, FarfleetError, Refused
from ...module_utils.core.json_value import JsonValue
from ...module_utils.core.outcome import Preview
from ...module_utils.core.steps import Policy
from ..concerns.labels.node_labels import NodeLabels
from ..concerns.scheduler.change_record import is_drained, record_of, require_way_back
from ..concerns.scheduler.declaration import require_drainable
from ..concerns.scheduler.nvidia.offer import Offers
from ..kubernetes.client import Cluster, Object
from ..kubernetes.labels import NodeMarks
from ..kubernetes.nodes import all_nodes, unknown_node
from ..kubernetes.pods import daemon_set_of, is_static, pod_name, pods_on
from .gpu_offers import preview_offer
from .survey import MIG_CONCERNS, Survey


@dataclass(frozen=True)
class ClusterFindings(JsonValue):
    """What is learnt of one host from its scheduler."""

    # The cluster's side of its concerns: the Node's labels, the MLU device plugin, and the GPUs that it offers.
    previews: Mapping[str, Preview] = field(default_factory=dict)
    faults: tuple[Failure, ...] = ()
    is_drained: bool = False
    # An earlier run began a change and did not end it.
    is_unfinished: bool = False
    # The pods or jobs that its drain would evict, or wait for.
    work: tuple[str, ...] = ()

    def added_to(self, survey: Survey) -> Survey:
        return replace(survey.plus(self.previews), faults=survey.faults + self.faults)


class ClusterView:
    """One listing of a cluster's nodes serves all of its hosts."""

    def __init__(self, cluster: Cluster) -> None:
        self.api = cluster.connect()
        self.nodes = all_nodes(self.api)
        self.offers = Offers(self.api)

    def node(self, name: str) -> Object:
        if name not in self.nodes:
            raise unknown_node(self.api, name, self.nodes)
        return self.nodes[name]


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
        return self._views[cluster].api.server if cluster and cluster in self._views else scheduler and scheduler.name

    def drained_nodes(self) -> dict[Hashable, set[str]]:
        """Return, by cluster, the Nodes that farfleet has drained, whether or not they are in this run."""
        views = self._views.values()
        return {view.api.server: {name for name, node in view.nodes.items() if is_drained(node)} for view in views}

    def findings(self, survey: Survey, mlu_plugin: Preview | None = None) -> ClusterFindings:
        if survey.repair:
            return ClusterFindings()
        previews = {"mlu": mlu_plugin} if mlu_plugin else {}
        if faults := [self._unreachable[each] for each in survey.membership.clusters if each in self._unreachable]:
            return ClusterFindings(previews, tuple(faults))
        previews |= self._labels(survey)
        try:
            previews |= self._offer(survey)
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

    def _offer(self, survey: Survey) -> dict[str, Preview]:
        scheduler, cluster = survey.membership.scheduler, survey.membership.cluster
        if scheduler is None or cluster is None:
            return {}
        view = self._views[cluster]
        return {"scheduler": preview_offer(survey, scheduler, view.node(scheduler.node_name), view.api, view.offers)}

    def _scheduling(self, survey: Survey) -> ClusterFindings:
        """Raise if the node could not be drained, or brought back, for its change."""
        scheduler, cluster, labels = survey.membership.scheduler, survey.membership.cluster, survey.membership.labels
        if scheduler is None:
            return ClusterFindings()
        if survey.needs_drain:
            require_drainable(scheduler)
        if cluster is None:
            record = survey.drain_record
            jobs = tuple(survey.preview("scheduler").values.get("jobs", ()))
            is_unfinished = _is_unfinished(survey, record.get("baseline"))
            return ClusterFindings(is_drained=bool(record), is_unfinished=is_unfinished, work=jobs)
        view = self._views[cluster]
        node = view.node(scheduler.node_name)
        if survey.needs_drain or survey.changes_devices:
            taints = NodeMarks.of(node).taints
            later = taints.converged(labels.taints) if labels and labels.cluster else taints
            require_way_back(view.api, scheduler.node_name, scheduler.restart_pods, later.values)
        pods = pods_on(view.api, scheduler.node_name) if survey.needs_drain else []
        work = tuple(f"pod {pod_name(pod)}" for pod in pods if not (daemon_set_of(pod) or is_static(pod)))
        is_unfinished = _is_unfinished(survey, record_of(node).baseline)
        return ClusterFindings(is_drained=is_drained(node), is_unfinished=is_unfinished, work=work)


def _is_unfinished(survey: Survey, baseline: Collection[str] | None) -> bool:
    """Raise if ending that change would put the node in service with a concern that this run does not verify."""
    if baseline is None:
        return False
    # A change with no disruptive step is recorded only because it adds devices.
    if unverified := [name for name in baseline or MIG_CONCERNS if name in survey.left_out]:
        raise Refused(
            f"an earlier run left a change of {', '.join(unverified)} unfinished,"
            " and this run's --tags or --skip-tags leave that out",
            where=survey.host,
            remedy="Run without the tags first.",
        )
    return True
