"""Follows, resumes, cancels or retries a node's batches."""

from ..module_utils.concerns.reconcile.runner.report import reports_in
from ..module_utils.core.request import Request
from ..module_utils.core.steps import Policy
from ..plugin_utils.actions import batches
from ..plugin_utils.actions.base import FarfleetAction, Result
from ..plugin_utils.ansible_adapter.conversion import converted
from ..plugin_utils.inputs import schemas
from ..plugin_utils.inputs.documents import Document


class ActionModule(FarfleetAction):
    def act(self) -> Result:
        options = converted("batch", self.arguments())
        schemas.require_valid("batch", Document(options, "options"))
        if options.get("action") != "wait":
            return self.ask_node(Request("batch", options, Policy.from_json(options)))
        result = batches.wait(self, options.get("name"), Policy.from_json(options))
        for batch in reports_in(result):
            result |= batches.failure_of(batch)
        return result
