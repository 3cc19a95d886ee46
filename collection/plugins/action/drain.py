"""Drains or resumes a node, for an operator's own playbook."""

from ..module_utils.core.errors import InvalidInput
from ..plugin_utils.actions.base import ConcernAction, Result
from ..plugin_utils.actions.cluster import adopt_kubeconfig, drainer_for
from ..plugin_utils.concerns.declarations import faults_in
from ..plugin_utils.concerns.scheduler.declaration import Scheduler, cluster_for
from ..plugin_utils.inputs import schemas

STATES = ("drained", "resumed")


class ActionModule(ConcernAction):
    concern = "scheduler"

    def act(self) -> Result:
        adopt_kubeconfig(self)
        given, context = self.options(), self.context(self.concern)
        state = given.pop("state", "drained")
        if state not in STATES:
            raise InvalidInput(f"{state!r:.80} is not allowed", where="state", remedy=schemas.suggest(state, STATES))
        inherited = self.variable("farfleet_scheduler")
        options = inherited | given if isinstance(inherited, dict) else given
        schemas.require_none(faults_in(self.concern, options, context))
        scheduler = Scheduler.parse(options, self.host_name).among(len(self.variables["ansible_play_hosts_all"]))
        drainer = drainer_for(self, scheduler, cluster_for(options, context) if scheduler.is_kubernetes else None)
        return {"drained": state == "drained", **(drainer.drain() if state == "drained" else drainer.resume())}
