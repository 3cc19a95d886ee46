"""Checks a host's variables and previews all of its concerns in one module run."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils.errors import FarfleetError
from ..plugin_utils.concerns import CONCERNS, Concern, is_pulled, misspelt_variables, policy_options
from ..plugin_utils.declarations.reconcile import is_absent
from ..plugin_utils.rolling.survey import membership
from . import _pool
from ._base import FarfleetAction

# Ansible keeps no bytecode for collections, so what a fork imports is compiled once for each host.
for _name in CONCERNS:
    import_module(f"..plugin_utils.declarations.{_name}", __package__)


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        return self.survey()

    def survey(self, share: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return what is wrong under `errors`, without failing, so that one run shows every host's faults."""
        declared = [concern for concern in CONCERNS.values() if concern.variable in self.variables]
        requests: dict[str, dict[str, Any]] = {}
        errors = [str(error) for error in misspelt_variables(self.variables)]
        for concern in declared:
            try:
                requests |= self._requests(concern, share)
            except (FarfleetError, AnsibleError) as error:
                errors.append(str(error))
        try:
            belongs = {} if errors else membership(self.context(CONCERNS["scheduler"]))
        except FarfleetError as error:
            belongs, errors = {}, [str(error)]
        asked = {"requests": list(requests.values()), "reporting": bool(self.variable("farfleet_reporting"))}
        answer = self.ask_node("survey", asked) if requests and not errors else {}
        if answer.get("failed"):
            errors.append(" ".join(str(answer.get(key, "")) for key in ("msg", "module_stderr")).strip())
        previews = answer.get("previews", {})
        concerns = {name: previews[request["name"]] for name, request in requests.items() if previews}
        errors += [result["msg"] for result in concerns.values() if result.get("failed")]
        member = concerns.pop(_pool.MEMBER, None)
        if member and not member.get("failed"):
            member = _pool.as_member(member, self.variable("farfleet_reconcile"), requests[_pool.MEMBER])
        else:
            member = None
        return {
            "changed": False,
            # Keeps the interpreter that Ansible discovered.
            "ansible_facts": answer.get("ansible_facts", {}),
            "declared": [concern.name for concern in declared],
            "concerns": concerns,
            "gpus": answer.get("gpus", []),
            "member": member,
            "membership": belongs,
            "errors": list(dict.fromkeys(errors)),
            "differs": [name for name, result in concerns.items() if result.get("steps")],
        }

    def _requests(self, concern: Concern, share: Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
        declaration, context = self.variable(concern.variable), self.context(concern)
        if declaration is None:
            return {}
        options = concern.node_options(declaration, context)
        if concern.name == "pull" and is_pulled(self.variable):
            # A commit that changed where the node pulls from, or whom it trusts, could not be reverted.
            return {}
        policy = policy_options(context, declaration, {"allow": self.variable("farfleet_allow")})
        policy["drain_follows"] = "scheduler" in policy
        request = {"name": concern.node_module, "options": options, "policy": policy}
        if concern.name == "reconcile" and not is_absent(declaration):
            with_share = {**request, "options": options | _pool.share_options(self, declaration, share)}
            return {_pool.MEMBER: _pool.member_request(request, declaration), concern.name: with_share}
        return {concern.name: request} if options else {}
