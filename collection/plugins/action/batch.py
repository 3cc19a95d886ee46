"""Follows, resumes, cancels or retries a node's batches."""

from collections.abc import Mapping
from typing import Any

from ..module_utils.concerns.reconcile.runner.patterns import is_pattern
from ..module_utils.concerns.reconcile.runner.report import reports_in
from ..module_utils.core.errors import InvalidInput, failure_in
from ..module_utils.core.request import Request
from ..module_utils.core.steps import Policy
from ..plugin_utils.actions import batch_changes, batches, forks
from ..plugin_utils.actions.base import FarfleetAction, Result
from ..plugin_utils.actions.batch_changes import Finding
from ..plugin_utils.ansible_adapter import peers
from ..plugin_utils.ansible_adapter.conversion import converted
from ..plugin_utils.concerns.reconcile.workload import digest
from ..plugin_utils.inputs import schemas
from ..plugin_utils.inputs.documents import Document


class ActionModule(FarfleetAction):
    def act(self) -> Result:
        options = converted("batch", self.arguments())
        schemas.require_valid("batch", Document(options, "options"))
        action, words, again = options.get("action"), options.get("tasks", ()), options.get("again", False)
        if again and action != "retry":
            raise InvalidInput("this option goes only with `action: retry`", where="again", remedy="Remove it.")
        if (asked := peers.question(self)) is not None:
            return peers.reply(self, self._finding(asked))
        if action == "wait":
            result = batches.wait(self, options.get("name"), Policy.from_json(options), words)
            for batch in reports_in(result):
                result |= batches.failure_of(batch)
            return result
        if action in ("cancel", "retry") and (again or any(map(is_pattern, words))):
            findings = self._findings({"name": options.get("name"), "tasks": words})
            schemas.require_none(batch_changes.faults(words, findings, again=again))
            options = {**options, "literal": batch_changes.literal(findings)}
        return self.ask_node(Request("batch", options, Policy.from_json(options)))

    def _finding(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        result = self.ask_node(Request("batch", {"action": "status", "name": asked["name"]}))
        if failure := failure_in(result):
            raise failure.as_error()
        return Finding.of(asked["tasks"], reports_in(result)).to_json()

    def _findings(self, asked: Mapping[str, Any]) -> dict[str, Finding]:
        """The first host to get here asks all of the play's, so that none has changed anything yet."""
        with forks.turn(digest([self.task_id, asked])) as notes:
            # A host that comes a second time is in a loop or an `until`, and needs new answers.
            if not notes or self.host_name in notes["served"]:
                others = [host for host in self.hosts_in("ansible_play_hosts") if host != self.host_name]
                notes.update(found={self.host_name: self._finding(asked), **peers.ask(self, others, asked)}, served=[])
            notes["served"].append(self.host_name)
            return {host: Finding.from_json(fields) for host, fields in notes["found"].items()}
