"""Sorts a pulling node's differences into those that it converges and those that it reports."""

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..module_utils.errors import Refused
from ..plugin_utils.rolling.survey import Survey
from ..plugin_utils.rolling.unattended import triage
from ._base import FarfleetAction


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        arguments = self.arguments()
        for path in arguments["plan_files"]:
            raise Refused(
                "this plan is missing or out of date, and a node that pulls makes none",
                where=path,
                remedy="Run `farfleet plan -i INVENTORY --out FILE` and commit the file. Nothing was changed.",
            )
        result = triage(Survey.parse(self.host_name, arguments["survey"]))
        for concern, reason in result["deferred"].items():
            Display().warning(f"{self.host_name}: farfleet_{concern} is left to site.yml: {reason}")
        return {"changed": False, "guarded": False, **result}
