"""Converges the device plugin of a host's pool, from the controller."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from ..module_utils.converge import converge
from ..module_utils.errors import FarfleetError
from ..module_utils.steps import Policy
from ..plugin_utils.concerns import POLICY_OPTIONS, policy_options
from ..plugin_utils.declarations import mlu
from ..plugin_utils.mlu import compatibility, pools
from ..plugin_utils.mlu.planning import Target
from ..plugin_utils.mlu.plugin import Plugin
from ..plugin_utils.mlu.pools import Member
from . import _mlu
from ._base import FarfleetAction
from ._cluster import adopt_kubeconfig
from ._peers import once_for_task


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        adopt_kubeconfig(self)
        options, context = self.options(), self.context(_mlu.CONCERN)
        member = _mlu.member_of(self, options, context)
        policy = Policy.parse(policy_options(context, options))
        member, target = self._place(member, options)
        resource = pools.resource_for(member, target, policy)
        with self._turn() as notes:
            first = notes.setdefault(f"{member.site} {member.declared.key}", [member.host, member.options])
            if first[0] != member.host and (fault := pools.disagreement(member, Member(*first))):
                raise fault
            try:
                result = self._converge(resource, policy, notes)
            except FarfleetError as error:
                if isinstance(resource, Plugin) and len(member.nodes) == 1:
                    with suppress(FarfleetError):
                        error.details["running_mode"] = resource.running_mode(member.nodes[0])
                raise
        for warning in (*mlu.warnings(options), *result.pop("warnings")):
            Display().warning(warning)
        return result | (compatibility.guidance(member.declared) if member.declared.present else {})

    def _place(self, member: Member, options: Mapping[str, Any]) -> tuple[Member, Target]:
        """Find the host's pool, and the nodes whose turn has not come."""
        batch = list(map(str, self.variables["ansible_play_batch"]))
        members: dict[str, Member] = {}
        if self._is_from_inventory(options):
            listed = once_for_task(self, "mlu-hosts", self._inventory)
            members = pools.assign(
                Member(*each) for each in {**listed, member.host: (member.host, member.options)}.values()
            )
            member = members[member.host]
            if fault := next(filter(None, (pools.disagreement(member, other) for other in members.values())), None):
                raise fault
        own = [member]
        if self._task.run_once and member.nodes and "nodes" not in options:
            others = [
                members.get(host) if members else Member(host, {**member.options, "nodes": [host]}) for host in batch
            ]
            own += [
                each
                for each in others
                if each and each.host != member.host and each.declared.key == member.declared.key
            ]
        target = pools.target_of(own, members, batch)
        later = {str(host) for host in self.variables["ansible_play_hosts"]} - {*batch, *members}
        return member, target if members else replace(target, waiting=frozenset(later))

    def _is_from_inventory(self, options: Mapping[str, Any]) -> bool:
        if self.host_name not in self.variables["groups"]["all"]:
            return False
        variable = _mlu.context_of(self, self.host_name).variable(_mlu.CONCERN.variable)
        return isinstance(variable, dict) and all(
            options.get(key) == variable.get(key) for key in {*options, *variable} - set(POLICY_OPTIONS)
        )

    def _inventory(self) -> dict[str, Any]:
        contexts = [_mlu.context_of(self, host) for host in _mlu.declaring_hosts(self)]
        return {
            context.host: (context.host, _mlu.member_of(self, options, context).options)
            for context in contexts
            if (options := context.variable(_mlu.CONCERN.variable)) is not None
        }

    def _converge(self, resource: Any, policy: Policy, notes: dict[str, Any]) -> dict[str, Any]:
        """After one host's rollout has failed, do not repeat it for each of the others."""
        host, failure = notes.get("failure", (self.host_name, ""))
        is_stopped = host != self.host_name
        try:
            result = converge([resource], policy, check_mode=bool(self._task.check_mode) or is_stopped)
        except FarfleetError as error:
            if "restored" in error.details:
                notes["failure"] = (self.host_name, str(error))
            raise
        if is_stopped and result["changed"]:
            raise FarfleetError(f"not tried, because it failed for {host}: {failure}")
        return result

    @contextmanager
    def _turn(self) -> Iterator[dict[str, Any]]:
        """Let this task's forks in one at a time, with notes that they share. Each turn has its own deadlines."""
        folder = Path(constants.DEFAULT_LOCAL_TMP)  # type: ignore[attr-defined]
        with (folder / "farfleet-mlu.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            by_task = json.loads(file.read() or "{}")
            item = self.variables.get(self.variables.get("ansible_loop_var", ""))
            try:
                yield by_task.setdefault(f"{self._task._uuid} {item}", {})
            finally:
                file.truncate(0)
                json.dump(by_task, file)
