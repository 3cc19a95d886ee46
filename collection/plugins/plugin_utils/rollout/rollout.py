"""Decides which nodes change, and when. It changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils.concerns.scheduler.drain import require_room
from ...module_utils.core.errors import Failure, Refused
from ...module_utils.core.json_value import JsonValue
from ...module_utils.core.outcome import Preview
from ..concerns.mlu.render import RENDERING
from ..inputs.schemas import require_none
from ..summary.nodes import NodeSummary
from .clusters import ClusterFindings, Clusters
from .node_change import NodeChange
from .summaries import planned
from .survey import Survey
from .waves import Candidate, form_waves


@dataclass(frozen=True)
class Order(JsonValue):
    """The hosts of each of site.yml's plays."""

    # They all change at once.
    parallel: Sequence[str] = ()
    # The hosts whose change is disruptive.
    waves: Sequence[Sequence[str]] = ()
    # The hosts that have a batch of tasks to start or to wait for.
    batches: Sequence[str] = ()
    # The hosts to reserve for new tasks. Without any, one host if there are plan files to write.
    storing: Sequence[str] = ()
    # Known only at the end. See Report.failing.
    failing: Sequence[str] = ()

    @property
    def rolling(self) -> list[str]:
        return [host for wave in self.waves for host in wave]


@dataclass(frozen=True)
class Rollout(JsonValue):
    # What the run is about to do, for every surveyed host.
    nodes: Sequence[NodeSummary] = ()
    # For each host that has something to do.
    changes: Mapping[str, NodeChange] = field(default_factory=dict)
    order: Order = field(default_factory=Order)
    # By host, why it is left as it is.
    problems: Mapping[str, Sequence[Failure]] = field(default_factory=dict)
    # Whether those problems keep every other node from changing too.
    stops: bool = False
    # The hosts that each warning is about.
    warnings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The hosts that Ansible gave up on in the survey.
    lost: Sequence[str] = ()


@dataclass(frozen=True)
class _Node:
    # With the cluster's side added.
    survey: Survey
    found: ClusterFindings
    cluster: Hashable
    name: str
    max_unavailable: int

    @property
    def host(self) -> str:
        return self.survey.host

    @property
    def has_work(self) -> bool:
        return not self.survey.problems and bool(self.survey.differs or self.found.is_unfinished)

    @property
    def rolls(self) -> bool:
        survey = self.survey
        if survey.membership.scheduler is None:
            return survey.running_scheduler is not None and (survey.is_disruptive or survey.changes_devices)
        return survey.is_disruptive or self.is_returning

    @property
    def is_returning(self) -> bool:
        return self.found.is_drained and self.found.is_unfinished and not self.survey.problems

    @property
    def candidate(self) -> Candidate:
        load = len(self.found.work) + self.survey.gpu_processes
        return Candidate(self.host, self.cluster, self.max_unavailable, self.found.is_drained, load)

    def change(self, returning: Sequence[str]) -> NodeChange:
        survey, found = self.survey, self.found
        restarts_plugin = survey.membership.cluster is not None and survey.changes_devices
        is_guarded = self.rolls or found.is_unfinished or restarts_plugin or bool(survey.steps("scheduler"))
        return NodeChange(
            survey.to_converge,
            is_guarded=is_guarded and survey.membership.scheduler is not None,
            drains=survey.needs_drain,
            restarts_plugin=restarts_plugin,
            updates_mlu_plugin=any(step.action not in RENDERING for step in found.previews.get("mlu", Preview()).steps),
            is_out=survey.needs_drain or found.is_drained,
            is_unfinished=found.is_unfinished,
            max_unavailable=self.max_unavailable,
            returning=returning,
            baseline=survey.baseline(),
            scheduler_steps=survey.preview("scheduler").steps,
        )


def decide(surveys: Sequence[Survey], mlu_plugins: Mapping[str, Preview]) -> Rollout:
    clusters = Clusters(surveys)
    found = {each.host: clusters.findings(each, mlu_plugins.get(each.host)) for each in surveys}
    # A host outside this run may share a DaemonSet with one in it.
    outside = ((host, plugin.failure) for host, plugin in mlu_plugins.items() if host not in found)
    require_none(failure.on(host).as_error() for host, failure in outside if failure)
    nodes = _nodes([found[each.host].added_to(each) for each in surveys], found, clusters)
    returning = [node.name for node in nodes if node.is_returning]
    staying_out = {cluster: names.difference(returning) for cluster, names in _drained(nodes, clusters).items()}
    nodes = [_with_room(node, staying_out.get(node.cluster, set())) for node in nodes]
    problems = {node.host: node.survey.problems for node in nodes if node.survey.problems}
    stops = not all(node.survey.is_skipped for node in nodes if node.host in problems)
    summaries = [planned(node.survey, node.found, stops=stops) for node in nodes]
    warnings: dict[str, list[str]] = defaultdict(list)
    for host, warning in _warnings(nodes, staying_out):
        warnings[warning].append(host)
    if stops:
        return Rollout(summaries, problems=problems, stops=True, warnings=warnings)
    changing = [node for node in nodes if node.has_work]
    out_of_service = {cluster: len(names) for cluster, names in staying_out.items()}
    order = Order(
        [node.host for node in changing if not node.rolls],
        form_waves([node.candidate for node in changing if node.rolls], out_of_service),
        [node.host for node in nodes if node.survey.batch and node.host not in problems],
    )
    changes = {node.host: node.change(returning) for node in changing}
    return Rollout(summaries, changes, order, problems, warnings=warnings)


def _nodes(surveys: Sequence[Survey], found: Mapping[str, ClusterFindings], clusters: Clusters) -> list[_Node]:
    """A percentage is of the hosts that declare it, not of a cluster, most of whose nodes may have no GPU."""
    schedulers = [survey.membership.scheduler for survey in surveys]
    keys = [
        (clusters.identity(each), own and own.max_unavailable) for each, own in zip(surveys, schedulers, strict=True)
    ]
    alike = Counter(keys)
    return [
        _Node(
            each,
            found[each.host],
            key[0],
            own.node_name if own else each.host,
            own.among(alike[key]).limit if own else 1,
        )
        for each, own, key in zip(surveys, schedulers, keys, strict=True)
    ]


def _drained(nodes: Sequence[_Node], clusters: Clusters) -> dict[Hashable, set[str]]:
    drained = clusters.drained_nodes()
    for node in nodes:
        if node.found.is_drained or node.survey.drain_record:
            drained.setdefault(node.cluster, set()).add(node.name)
    return drained


def _with_room(node: _Node, staying_out: set[str]) -> _Node:
    """Slurm and Kubernetes count the drained nodes again before each drain. The operator's own commands cannot."""
    scheduler = node.survey.membership.scheduler
    counts_now = node.survey.skips or (scheduler and scheduler.drain_command)
    if counts_now and node.has_work and node.survey.needs_drain and not node.found.is_drained:
        try:
            require_room(node.name, staying_out, node.max_unavailable)
        except Refused as refusal:
            return replace(node, survey=replace(node.survey, faults=(refusal.failure,)))
    return node


def _warnings(nodes: Sequence[_Node], staying_out: Mapping[Hashable, set[str]]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        yield from ((node.host, warning) for warning in node.survey.standing_warnings)
    for name in sorted(name for names in staying_out.values() for name in names):
        yield (
            name,
            "farfleet drained it earlier, and it stays drained: this run does not include it, or did not drain it",
        )
