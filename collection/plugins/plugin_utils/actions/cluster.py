"""What the actions that talk to a scheduler share."""

import os
from functools import partial

from ..concerns.scheduler.declaration import Scheduler
from ..concerns.scheduler.drainers import Drainer, KubernetesDrainer, NodeDrainer
from ..kubernetes.client import Cluster
from . import forks
from .base import FarfleetAction


def adopt_kubeconfig(action: FarfleetAction) -> None:
    """Let the task's `environment` name the kubeconfig. No other task shares this process."""
    if kubeconfig := action.task_environment().get("KUBECONFIG"):
        os.environ["KUBECONFIG"] = str(kubeconfig)


def drainer_for(action: FarfleetAction, scheduler: Scheduler, cluster: Cluster | None) -> Drainer:
    turn = partial(forks.turn, "drain")
    if cluster:
        return KubernetesDrainer(cluster.connect(), scheduler, turn, check_mode=action.check_mode)
    return NodeDrainer(action.ask_node, scheduler, turn)
