"""Asks a node to describe itself."""

from __future__ import annotations

from typing import Any

from ..module_utils.errors import InvalidInput
from ._base import FarfleetAction


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        if unknown := self.arguments():
            raise InvalidInput("node_info takes no options", where=", ".join(unknown), remedy="Remove them.")
        return self.ask_node("node_info", {})
