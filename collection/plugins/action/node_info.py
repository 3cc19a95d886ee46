"""Asks a node to describe itself."""

from ..module_utils.core.errors import InvalidInput
from ..module_utils.core.request import Request
from ..plugin_utils.actions.base import FarfleetAction, Result


class ActionModule(FarfleetAction):
    def act(self) -> Result:
        if unknown := self.arguments():
            raise InvalidInput("node_info takes no options", where=", ".join(unknown), remedy="Remove them.")
        return self.ask_node(Request("node_info"))
