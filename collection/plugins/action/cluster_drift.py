"""The cluster's side of the audit."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.rolling.drift import cluster_drift
from . import rollout


class ActionModule(rollout.ActionModule):
    def act(self) -> dict[str, Any]:
        surveys = [self._survey(str(host)) for host in self.variables["ansible_play_hosts"]]
        return {"changed": False, "hosts": cluster_drift(surveys)}
