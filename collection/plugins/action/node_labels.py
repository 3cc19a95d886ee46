"""Publishes a node's labels and taints, through the API or a feature file."""

from __future__ import annotations

from typing import Any

from ..module_utils.converge import converge
from ..module_utils.steps import Policy
from ..plugin_utils.concerns import CONCERNS, policy_options
from ..plugin_utils.declarations.labels import Labels
from ..plugin_utils.kubernetes.labels import NodeLabels
from ..plugin_utils.kubernetes.nodes import get_node
from ..plugin_utils.rolling.results import combined
from ._base import ConcernAction
from ._cluster import adopt_kubeconfig


class ActionModule(ConcernAction):
    concern = CONCERNS["labels"]

    def act(self) -> dict[str, Any]:
        adopt_kubeconfig(self)
        options, context = self.options(), self.context(self.concern)
        request = {**self.concern.node_options(options, context), "previews": self._previews()}
        wanted, policy = Labels.parse(options, context), policy_options(context, options)
        if wanted.cluster is None:
            return self.ask_node("feature_file", request, policy)
        api = wanted.cluster.connect()
        get_node(api, wanted.node_name)
        needs_node = wanted.derive or options.get("state") == "absent"
        on_node = self.ask_node("feature_file", request, policy) if needs_node else {"labels": wanted.labels}
        if on_node.get("failed"):
            return on_node
        resource = NodeLabels(api, wanted.node_name, on_node["labels"], wanted.taints)
        return combined(on_node, converge([resource], Policy.parse(policy), check_mode=bool(self._task.check_mode)))

    def _previews(self) -> dict[str, Any]:
        """In a preview of site.yml the node is not changed first, so the survey tells what it would have."""
        survey = self.variable("farfleet_survey") if self._task.check_mode else None
        return {str(CONCERNS[name].node_module): result for name, result in (survey or {}).get("concerns", {}).items()}
