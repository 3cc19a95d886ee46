"""Finds the hosts on which a scheduler has work. A bound pod or a Slurm job need not have a process on any slice."""

from collections.abc import Iterable, Mapping
from functools import cache

from ...module_utils.core.errors import InvalidInput, failure_in
from ...module_utils.core.request import Request
from ..ansible_adapter import peers
from ..ansible_adapter.conversion import converted_variable
from ..concerns.reconcile.workload import digest
from ..concerns.scheduler.declaration import Scheduler, cluster_for, declared, drain_options
from ..inputs.context import Context
from ..inputs.documents import Document
from ..kubernetes.client import Cluster
from ..kubernetes.owners import nodes_with_work
from . import forks
from .base import FarfleetAction, Result
from .cluster import adopt_kubeconfig

QUESTION = {"scheduled_work": True}


def hosts_with_work(action: FarfleetAction, hosts: Iterable[str]) -> dict[str, bool]:
    """Return those of `hosts` where a drain would evict or wait for something, each with whether that may hold a GPU.

    site.yml's `plan_pools` and the `reconcile` module both pass themselves as `action`, and the pool's healthy,
    observed hosts. Each host's scheduler is read from its own variables. Call this only for a new plan: it asks each
    cluster once in a task, and raises if one cannot be read.

    A host counts as having work if its scheduler cannot be asked: it has a `drain_command`, it is neither Kubernetes
    nor Slurm, or it is Kubernetes and the node pulls. A host with no scheduler has none.
    """
    busy, in_slurm = {}, {}
    for host in hosts:
        context = _context_of(action, host)
        try:
            scheduler = declared(context)
            cluster = cluster_for({}, context) if scheduler and scheduler.is_kubernetes else None
        except InvalidInput as error:
            raise error.failure.on(host).as_error() from error
        if scheduler is None:
            continue
        if scheduler.name == "slurm" and not scheduler.drain_command:
            in_slurm[host] = scheduler.node_name
        elif cluster is None or context.is_pulled:
            busy[host] = True
        elif scheduler.node_name in (nodes := _nodes_with_pods(action, cluster)):
            busy[host] = nodes[scheduler.node_name]
    return busy | dict.fromkeys(_hosts_with_jobs(action, in_slurm), True)


def reply_if_asked(action: FarfleetAction) -> Result | None:
    """Slurm's programs are on the nodes, so the planning host may run its task for another. Such a task starts here."""
    return peers.reply(action, _ask_slurm(action)) if peers.question(action) == QUESTION else None


def _context_of(action: FarfleetAction, host: str) -> Context:
    def variable(name: str) -> object:
        return converted_variable(name, action.templated_for(host, name))

    return Context(host, cache(variable), action.find_file, Document(None, "farfleet_scheduler").locate)


def _nodes_with_pods(action: FarfleetAction, cluster: Cluster) -> dict[str, bool]:
    def read() -> dict[str, bool]:
        adopt_kubeconfig(action)
        return nodes_with_work(cluster.connect())

    return dict(forks.once(f"{action.task_id}-pods-{digest([cluster.kubeconfig, cluster.context])}", read))


def _hosts_with_jobs(action: FarfleetAction, node_names: Mapping[str, str]) -> set[str]:
    """One host answers for every node of its cluster. Another is asked only if its node was in no answer."""
    if not node_names:
        return set()
    with forks.turn(f"{action.task_id}-jobs") as has_jobs:
        for host in sorted(node_names, key=lambda host: host != action.host_name):
            if node_names[host] in has_jobs:
                continue
            answer = _ask_slurm(action) if host == action.host_name else peers.ask(action, [host], QUESTION).get(host)
            if answer and (failure := failure_in(answer)):
                raise failure.on(host).as_error()
            has_jobs.update(answer["has_jobs"] if answer else {})
        return {host for host, name in node_names.items() if has_jobs.get(name, True)}


def _ask_slurm(action: FarfleetAction) -> Result:
    scheduler = Scheduler.parse(action.variable("farfleet_scheduler"), action.host_name)
    return action.ask_node(Request("scheduler", {**drain_options(scheduler), "stage": "work"}))
