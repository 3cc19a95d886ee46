"""Converges sMLU on a node's cards."""

from __future__ import annotations

from typing import Any

from ..plugin_utils import schemas
from ..plugin_utils.concerns import CONCERNS, policy_options
from ..plugin_utils.declarations import mlu
from ._base import ConcernAction


class ActionModule(ConcernAction):
    concern = CONCERNS["mlu"]

    def act(self) -> dict[str, Any]:
        options, context = self.options(), self.context(self.concern)
        if "plugin_version" in options:
            return super().act()
        # The cards need only the mode; with no plugin declared there is nothing to check it against.
        schemas.require_none(schemas.faults(self.concern.name, options, context.locate))
        return self.ask_node("mlu_cards", mlu.node_options(options, context), policy_options(context, options))
