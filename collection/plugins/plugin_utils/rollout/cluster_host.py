"""What `farfleet demand` needs to know of one host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils.core.json_value import JsonValue
from ..concerns.scheduler.declaration import Scheduler
from ..kubernetes.client import Cluster


@dataclass(frozen=True)
class ClusterHost(JsonValue):
    host: str
    scheduler: Scheduler
    cluster: Cluster
    # A group, or the host itself, with all of its hosts. None where it declares no workload yet.
    pool: str | None = None
    pool_hosts: Sequence[str] = ()
    # As `node_info` returns them: those that the workload may use, and the rest.
    gpus: Sequence[Mapping[str, Any]] = ()
    other_gpus: Sequence[Mapping[str, Any]] = ()
    # Why its GPUs are not known, if so.
    fault: str = ""
