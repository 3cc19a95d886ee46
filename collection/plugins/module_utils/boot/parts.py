"""What is restored at boot, in order."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

from ..converge import AnyResource
from ..host import Host

# boot_resources(host) -> the resources that bring back what was last verified; none if there is nothing.
# Each is converged on its own, in a process of its own, so one that fails or hangs does not stop the rest.
PARTS = {
    "cpuset": "..cpuset.concern",
    "mig": "..mig.concern",
    "container_runtime": "..runtime.concern",
    "mlu_cards": "..mlu.concern",
    "scheduler_config": "..schedulers.concern",
    "batches": "..runner.handover",
}


def resources_of(part: str, host: Host) -> Sequence[AnyResource]:
    resources: Sequence[AnyResource] = import_module(PARTS[part], __package__).boot_resources(host)
    return resources
