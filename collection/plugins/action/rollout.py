"""Decides, once for all hosts, which change side by side and which in batches."""

from __future__ import annotations

from typing import Any

from ..module_utils.errors import InvalidInput
from ..plugin_utils import schemas
from ..plugin_utils.rolling.rollout import Rollout
from ..plugin_utils.rolling.survey import Survey
from ._base import FarfleetAction, plain

# Of each concern's preview. The rest, such as every GPU's description, would be copied for nothing.
USED_KEYS = ("steps", "labels", "record")


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        plugins = self.arguments().get("mlu_plugins", {})
        schemas.require_none(
            InvalidInput(error, where=host) for host, preview in plugins.items() for error in preview["errors"]
        )
        surveys = [self._survey(str(host)) for host in self.variables["ansible_play_hosts"]]
        surveys = [each.with_preview("mlu", plugins[each.host]) if each.host in plugins else each for each in surveys]
        result = Rollout().plan(surveys)
        # A host that differs gives its warnings when it converges.
        quiet = (preview for host, preview in plugins.items() if host not in result["nodes"])
        result["warnings"] += [warning for preview in quiet for warning in preview["warnings"]]
        hostvars = self.variables["hostvars"]
        result["batches"] = [each.host for each in surveys if hostvars[each.host]["farfleet_survey"]["batch"]]
        return {"changed": False, **result}

    def _survey(self, host: str) -> Survey:
        result = self.variables["hostvars"][host]["farfleet_survey"]
        concerns = {
            name: {key: preview[key] for key in USED_KEYS if key in preview}
            for name, preview in result["concerns"].items()
        }
        return Survey.parse(host, plain({"concerns": concerns, "membership": result["membership"], "errors": []}))
