"""Completes a host's survey with its share of a new plan, and fails the host if anything is in the way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.utils.display import Display

from ..module_utils.steps import OptIn
from ..plugin_utils.concerns import CONCERNS, policy_options
from ..plugin_utils.declarations.reconcile import waits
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
        if arguments.get("profiling"):
            # The plan is made after profiling, in the last play.
            result["concerns"]["reconcile"], result["share"] = {"steps": [arguments["profiling"]]}, None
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
            preview |= describe_share(result["share"], preview)
        return {**result, "batch": self._batch(result["concerns"].get("reconcile", {}), "profiling" in arguments)}

    def _batch(self, preview: Mapping[str, Any], profiles: bool) -> dict[str, Any] | None:
        """Return what the last play has to do here. A batch that ended in failure goes on failing the run."""
        batch = preview.get("batch")
        if not profiles and (not batch or (batch["state"] == "finished" and not _failures(batch["counts"]))):
            return None
        concern = CONCERNS["reconcile"]
        declaration = self.variable(concern.variable)
        has_ended = batch is not None and batch["state"] == "finished"
        wait = has_ended or waits(declaration, self.context(concern))
        # That play drains no node.
        allow = policy_options(self.context(concern), declaration, {"allow": self.variable("farfleet_allow")})["allow"]
        return {
            "name": preview.get("workload"),
            "wait": wait and not profiles,
            "profile": profiles,
            "allow": [opt_in for opt_in in allow if opt_in != OptIn.DRAIN.value],
        }


def _failures(counts: Mapping[str, int]) -> int:
    return counts["failed"] + counts["cancelled"]
