"""Completes a host's survey with its share of a new plan, and fails the host if anything is in the way."""

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils.pool.report import describe_share
from . import survey


class ActionModule(survey.ActionModule):
    def act(self) -> dict[str, Any]:
        arguments = self.arguments()
        result: dict[str, Any] = arguments["survey"]
        share = arguments.get("share")
        if share:
            result = self.survey(share)
        member = result.pop("member")
        result["share"] = share or (member["shares"][-1] if member and member["shares"] else None)
        if arguments.get("pool_error"):
            result["errors"] = list(dict.fromkeys([*result["errors"], arguments["pool_error"]]))
        # A concern that differs gives its warnings when it converges.
        for name, preview in result["concerns"].items():
            for warning in preview.get("warnings", ()) if name not in result["differs"] else ():
                Display().warning(f"{self.host_name}: {warning}")
        if result["errors"]:
            return {**result, "failed": True, "msg": "\n".join(result["errors"])}
        if result["share"]:
            preview = result["concerns"]["reconcile"]
            preview |= describe_share(result["share"], preview["gpus"])
        return result
