"""Chooses the hosts of an inventory whose demand is read: one pool, in one cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Api
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.cluster_host import ClusterHost
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import host_list

from ..inventory.ansible_runs import run_module
from ..inventory.options import AnsibleOptions


@dataclass(frozen=True)
class Pool:
    api: Api
    hosts: Sequence[ClusterHost]

    @property
    def notes(self) -> list[str]:
        """Say what the count leaves out, or could not check."""
        notes = [f"No waiting pod was fitted to {each.host}, as {each.fault}." for each in self.hosts if each.fault]
        if unseen := sorted(set(self.hosts[0].pool_hosts) - {each.host for each in self.hosts}):
            notes.append(f"The pods on {host_list(unseen)} are not counted: only a part of the pool was read.")
        return notes


def read_pool(options: AnsibleOptions, name: str | None) -> Pool:
    """`name` is a group, or a host that is a pool by itself."""
    results = [each for _, each in sorted(run_module("survey", {"stage": "demand"}, options.within(name)).items())]
    require_none(each.as_error() for each in results if each.status != "ok")
    found = (each.result["cluster_host"] for each in results)
    return choose_pool([ClusterHost.from_json(each) for each in found if each], name)


def choose_pool(hosts: Sequence[ClusterHost], name: str | None = None) -> Pool:
    """Until some host declares a workload, all that have GPUs count as one pool."""
    if not hosts:
        remedy = "Declare `farfleet_scheduler: {name: kubernetes}`, or choose other hosts."
        raise InvalidInput("no selected host has Kubernetes as its scheduler", remedy=remedy)
    pools = sorted({each.pool for each in hosts if each.pool})
    if name in pools:
        pools = [name]
    if len(pools) > 1:
        raise InvalidInput(f"there are several pools: {host_list(pools)}", remedy="Choose one with --pool.")
    chosen = [each for each in hosts if (each.pool in pools if pools else each.gpus or each.fault)]
    if not any(each.gpus for each in chosen):
        remedy = "Run again once the host is repaired; `farfleet audit` shows what is wrong with it."
        require_none(FarfleetError(each.fault, where=each.host, remedy=remedy) for each in chosen if each.fault)
        raise InvalidInput("the selected hosts have no GPU for a workload", remedy="Choose other hosts.")
    # Two kubeconfigs may lead to one cluster.
    apis = {api.server: api for api in (each.connect() for each in dict.fromkeys(host.cluster for host in chosen))}
    if len(apis) > 1:
        cause = f"the hosts are in several clusters: {', '.join(sorted(apis))}"
        raise InvalidInput(cause, remedy="Choose one cluster's hosts with --pool or --limit.")
    return Pool(apis.popitem()[1], chosen)
