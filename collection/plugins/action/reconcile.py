"""Converges a host to its share of its pool's plan, planning the pool first unless site.yml has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..module_utils.errors import FarfleetError, InvalidInput
from ..module_utils.steps import OptIn
from ..plugin_utils.concerns import CONCERNS, policy_options
from ..plugin_utils.declarations.reconcile import is_absent
from ..plugin_utils.pool.report import describe_share
from ..plugin_utils.pool.workload import shared_key
from . import _peers, _pool, store_plans
from ._base import FarfleetAction
from ._reboot import resume_after_reboot

CONCERN = CONCERNS["reconcile"]


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        declaration = self.options()
        share = declaration.pop("share", None)
        if _peers.is_asked(self):
            return _peers.reply(self, self._observe(declaration))
        request, filed = self._request(declaration), False
        if not share and not is_absent(declaration):
            planned = self._planned(declaration)
            if planned.get("failed"):
                return planned
            share, filed = planned["shares"].get(self.host_name), planned["filed_by"] == self.host_name
            if share is None:
                return {"failed": True, "msg": "This host did not answer when its pool was planned. Run again."}
        options = {**request["options"], "share": share}
        result = resume_after_reboot(self, lambda: self.ask_node("reconcile", options, request["policy"]))
        if share and not result.get("failed"):
            result |= describe_share(share, result["gpus"])
        return {**result, "changed": result.get("changed", False) or filed}

    def _request(self, declaration: Mapping[str, Any]) -> dict[str, Any]:
        context = self.context(CONCERN)
        options = CONCERN.node_options(declaration, context)
        return {"name": _pool.MEMBER, "options": options, "policy": policy_options(context, declaration)}

    def _planned(self, declaration: Mapping[str, Any]) -> dict[str, Any]:
        if not declaration.get("pool"):
            return self._plan(declaration)
        if self._task.run_once:
            raise InvalidInput("every host must take its own share", where="run_once", remedy="Remove the keyword.")
        planned: dict[str, Any] = _peers.once_for_task(self, shared_key(declaration), lambda: self._plan(declaration))
        return planned

    def _plan(self, declaration: Mapping[str, Any]) -> dict[str, Any]:
        """A failure is returned too, so that the pool's other hosts need not find it again."""
        hosts = _pool.pool_hosts(self, declaration.get("pool"), self.host_name)
        in_play = set(self.variables["ansible_play_hosts_all"]) - {self.host_name}
        observed = {self.host_name: self._observe(declaration)}
        observed |= _peers.ask(self, [host for host in hosts if host in in_play])
        for host, member in observed.items():
            if member.get("failed"):
                return {**member, "msg": f"{host}: {member['msg']}" if len(hosts) > 1 else member["msg"]}
        try:
            plan, files = _pool.plan_observed(self, declaration, hosts, observed)
        except FarfleetError as error:
            return error.as_result()
        store_plans.store(self, files)
        return {"shares": plan.shares, "filed_by": self.host_name if files else None}

    def _observe(self, declaration: Mapping[str, Any]) -> dict[str, Any]:
        try:
            request = self._request(declaration)
            mig = CONCERNS["mig"]
            beside = self.variable(mig.variable)
            before = [] if beside is None else [self._mig_preview(mig.node_options(beside, self.context(mig)))]
        except FarfleetError as error:
            return error.as_result()
        answer = self.ask_node("survey", {"requests": [*before, request]})
        answer = answer if answer.get("failed") else answer["previews"][_pool.MEMBER]
        return answer if answer.get("failed") else _pool.as_member(answer, declaration, request)

    @staticmethod
    def _mig_preview(options: Mapping[str, Any]) -> dict[str, Any]:
        """Ask which GPUs `farfleet_mig` claims, whether or not it may yet change them."""
        return {"name": "mig", "options": options, "policy": {"allow": [*OptIn], "drain_follows": True}}
