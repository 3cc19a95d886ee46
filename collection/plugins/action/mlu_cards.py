"""Converges sMLU on a node's cards."""

from ..module_utils.core.request import Request
from ..plugin_utils.actions.base import ConcernAction, Result
from ..plugin_utils.concerns.mlu.declaration import node_options
from ..plugin_utils.inputs import schemas


class ActionModule(ConcernAction):
    concern = "mlu"

    def act(self) -> Result:
        options, context = self.options(), self.context(self.concern)
        if "plugin_version" in options:
            return super().act()
        # The cards need only the mode; with no plugin declared there is nothing to check it against.
        schemas.require_none(schemas.faults(self.concern, options, context.locate))
        return self.ask_node(Request(self.concern, node_options(options, context), self.policy(options)))
