"""Converges the device plugin that a host shares with others, from the controller."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..module_utils.core.converge import AnyResource, converge
from ..module_utils.core.errors import FarfleetError
from ..module_utils.core.steps import Policy
from ..plugin_utils.actions import forks, mlu_hosts
from ..plugin_utils.actions.base import ConcernAction, Result
from ..plugin_utils.actions.cluster import adopt_kubeconfig
from ..plugin_utils.ansible_adapter.action import warn
from ..plugin_utils.concerns.mlu import compatibility, groups
from ..plugin_utils.concerns.mlu.declaration import cards_matching, warnings
from ..plugin_utils.concerns.mlu.groups import PluginHost
from ..plugin_utils.concerns.mlu.options import PluginGroup
from ..plugin_utils.concerns.mlu.plugin import Plugin
from ..plugin_utils.concerns.reconcile.workload import digest


class ActionModule(ConcernAction):
    concern = "mlu"

    def act(self) -> Result:
        adopt_kubeconfig(self)
        options = self.options()
        own, policy = mlu_hosts.plugin_host(self, options, self.context(self.concern)), self.policy(options)
        own, group = self._find_group(own, options)
        resource = groups.resource_for(own, group, policy)
        with forks.turn("mlu") as by_task:
            notes = by_task.setdefault(f"{self.task_id} {self.loop_variables()}", {})
            first = notes.setdefault(f"{own.site} {own.declared.key}", [own.host, own.options])
            if first[0] != own.host and (fault := groups.disagreement(own, PluginHost(*first))):
                raise fault
            try:
                result = self._converge(resource, policy, notes)
            except FarfleetError as error:
                if isinstance(resource, Plugin) and len(own.nodes) == 1:
                    with suppress(FarfleetError):
                        mode = resource.running_mode(own.nodes[0])
                        error.details |= {"running_mode": mode, "matching_cards": cards_matching(mode, options)}
                raise
        for warning in (*warnings(options), *result.pop("warnings")):
            warn(warning)
        return result | (compatibility.guidance(own.declared) if own.declared.present else {})

    def _find_group(self, own: PluginHost, options: Mapping[str, Any]) -> tuple[PluginHost, PluginGroup]:
        """Return the host with its `pool` filled in, and its group, which lists the nodes that must wait."""
        batch = self.hosts_in("ansible_play_batch")
        spared = forks.once(f"{self.task_id}-{digest(batch)}-mlu-spared", self._spared)
        wave = [host for host in batch if host not in spared or host == own.host]
        known: dict[str, PluginHost] = {}
        if self._is_from_inventory(options):
            listed = {**forks.once(f"{self.task_id}-mlu-hosts", self._inventory), own.host: own.options}
            known = groups.assign(PluginHost(host, each) for host, each in listed.items())
            own = known[own.host]
            if fault := next(filter(None, (groups.disagreement(own, other) for other in known.values())), None):
                raise fault
        together = [own]
        if self.run_once and own.nodes and "nodes" not in options:
            others = (known.get(host) if known else PluginHost(host, {**own.options, "nodes": [host]}) for host in wave)
            together += [
                each for each in others if each and each.host != own.host and each.declared.key == own.declared.key
            ]
        group = groups.group_of(together, known, wave, [node for nodes in spared.values() for node in nodes])
        later = set(self.hosts_in("ansible_play_hosts")) - {*wave, *known}
        return own, group if known else replace(group, waiting=frozenset(later))

    def _is_from_inventory(self, options: Mapping[str, Any]) -> bool:
        is_listed = self.host_name in self.variables["groups"]["all"]
        return is_listed and mlu_hosts.context_of(self, self.host_name).declares(mlu_hosts.VARIABLE, options)

    def _spared(self) -> dict[str, Sequence[str]]:
        """Return the nodes of the hosts that are left alone, by host."""
        skipped = mlu_hosts.skipped_hosts(self)
        return {
            context.host: mlu_hosts.plugin_host(self, options, context).nodes
            for context in mlu_hosts.declaring_hosts(self)
            if mlu_hosts.is_spared(context, skipped) and (options := context.variable(mlu_hosts.VARIABLE)) is not None
        }

    def _inventory(self) -> dict[str, Mapping[str, Any]]:
        return {
            context.host: mlu_hosts.plugin_host(self, options, context).options
            for context in mlu_hosts.declaring_hosts(self)
            if (options := context.variable(mlu_hosts.VARIABLE)) is not None
        }

    def _converge(self, resource: AnyResource, policy: Policy, notes: dict[str, Any]) -> Result:
        """After the DaemonSet's update has failed for one host, do not repeat it for each of the others."""
        host, failure = notes.get("failure", (self.host_name, ""))
        is_stopped = host != self.host_name
        try:
            result = converge([resource], policy, check_mode=self.check_mode or is_stopped)
        except FarfleetError as error:
            if "restored" in error.details:
                notes["failure"] = (self.host_name, str(error))
            raise
        if is_stopped and result["changed"]:
            raise FarfleetError(
                f"not tried, because it failed for {host}: {failure}",
                where="the device plugin's update",
                remedy=f"Run again once the update works for {host}.",
            )
        return result
