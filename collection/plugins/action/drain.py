"""Drains or resumes a node, for an operator's own playbook."""

from __future__ import annotations

from typing import Any

from ..module_utils.errors import InvalidInput
from ..plugin_utils import schemas
from ..plugin_utils.concerns import CONCERNS
from ..plugin_utils.declarations.scheduler import Scheduler, cluster_for
from ._base import FarfleetAction
from ._cluster import adopt_kubeconfig, drainer_for

STATES = ("drained", "resumed")


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        adopt_kubeconfig(self)
        concern, given = CONCERNS["scheduler"], self.options()
        state, context = given.pop("state", "drained"), self.context(concern)
        if state not in STATES:
            raise InvalidInput(f"{state!r:.80} is not allowed", where="state", remedy=schemas.suggest(state, STATES))
        inherited = self.variable(concern.variable)
        options = inherited | given if isinstance(inherited, dict) else given
        schemas.require_none(concern.faults(options, context))
        scheduler = Scheduler.parse(options, self.host_name).among(len(self.variables["ansible_play_hosts_all"]))
        drainer = drainer_for(self, scheduler, cluster_for(options, context) if scheduler.is_kubernetes else None)
        return {"drained": state == "drained", **(drainer.drain() if state == "drained" else drainer.resume())}
