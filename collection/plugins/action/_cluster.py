"""What the actions that talk to a scheduler share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils.host import Host
from ..plugin_utils.declarations.scheduler import Scheduler
from ..plugin_utils.kubernetes.client import Cluster
from ..plugin_utils.rolling.drainers import Drainer, KubernetesDrainer, NodeDrainer
from ._base import FarfleetAction

# Long enough for every fork ahead in the queue to time out on an unresponsive scheduler.
TURN_TIMEOUT = 3600.0


def adopt_kubeconfig(action: FarfleetAction) -> None:
    """Let the task's `environment` name the kubeconfig. This process is the task's own."""
    environment: dict[str, Any] = {}
    action._compute_environment_string(environment)
    if environment.get("KUBECONFIG"):
        os.environ["KUBECONFIG"] = str(environment["KUBECONFIG"])


def drainer_for(action: FarfleetAction, scheduler: Scheduler, cluster: Cluster | None) -> Drainer:
    if cluster:
        return KubernetesDrainer(cluster.connect(), scheduler, _turn, check_mode=bool(action._task.check_mode))

    def ask(options: Mapping[str, Any]) -> dict[str, Any]:
        return action.ask_node("drain", options)

    return NodeDrainer(ask, scheduler, _turn, check_mode=bool(action._task.check_mode))


def _turn() -> AbstractContextManager[None]:
    """A lock that this run's forks share."""
    folder = Path(constants.DEFAULT_LOCAL_TMP)  # type: ignore[attr-defined]
    return Host(folder, read_only=False).lock(TURN_TIMEOUT, "/farfleet-drain.lock")
