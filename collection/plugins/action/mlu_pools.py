"""Previews the device plugin for all of a play's hosts, reading each pool once."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleError

from ..module_utils.errors import FarfleetError
from ..module_utils.steps import Policy
from ..plugin_utils.concerns import policy_options
from ..plugin_utils.declarations import mlu
from ..plugin_utils.mlu import pools
from . import _mlu
from ._base import FarfleetAction
from ._cluster import adopt_kubeconfig


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        adopt_kubeconfig(self)
        in_play = set(self.variables["ansible_play_hosts"])
        members, policies, failed = [], {}, {}
        for host in _mlu.declaring_hosts(self):
            context = _mlu.context_of(self, host)
            try:
                options = context.variable(_mlu.CONCERN.variable)
                if options is None:
                    continue
                members.append(_mlu.member_of(self, options, context))
                policy = policy_options(context, options, {"allow": context.variable("farfleet_allow")})
            except (FarfleetError, AnsibleError) as error:
                failed[host] = {"steps": [], "warnings": [], "errors": [str(error)]}
                continue
            if host in in_play:
                policies[host] = Policy.parse({**policy, "drain_follows": "scheduler" in policy})
        assigned = pools.assign(members)
        previews = pools.preview(assigned, policies)
        said: set[str] = set()
        for host, preview in previews.items():
            warnings = [*mlu.warnings(assigned[host].options), *preview["warnings"]]
            preview["warnings"] = [warning for warning in warnings if warning not in said]
            said.update(warnings)
        return {"changed": False, "hosts": previews | failed}
