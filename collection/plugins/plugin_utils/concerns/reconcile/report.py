"""What `reconcile` returns of a host's share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ....module_utils.concerns.reconcile.plans.plan import PlannedInstance
from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.hardware.gpu.model import WHOLE


def describe_share(share: Share, result: Mapping[str, Any]) -> dict[str, Any]:
    """`result` is the node's; in a preview, a device yet to be made has no UUID."""
    described = {
        "workload": share.workload,
        "plan_hash": share.inputs,
        "makespan": share.figures.makespan,
        "lower_bound": share.figures.lower_bound,
        "makespans": share.figures.makespans._asdict(),
    }
    if share.figures.static:
        return {**described, "tasks": _static_tasks(share, result["gpus"])}
    return described | describe_batch(result["batch"], share.host)


def describe_batch(batch: Mapping[str, Any], host: str) -> dict[str, Any]:
    return {
        "batch": {key: value for key, value in batch.items() if key != "tasks"},
        "tasks": [{**task, "host": host} for task in batch["tasks"]],
    }


def _static_tasks(share: Share, gpus: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    by_uuid = {gpu["uuid"]: gpu for gpu in gpus}
    return [
        {
            **run._asdict(),
            "host": planned.node,
            "gpu": by_uuid[planned.uuid]["index"],
            "gpu_uuid": planned.uuid,
            "placement": None if instance.profile == WHOLE else str(instance),
            "uuid": _device_uuid(by_uuid[planned.uuid], instance),
        }
        for planned in share.gpus
        for instance in planned.instances
        for run in instance.tasks
    ]


def _device_uuid(gpu: Mapping[str, Any], planned: PlannedInstance) -> str | None:
    if planned.profile == WHOLE:
        return str(gpu["uuid"])
    standing = (instance for instance in gpu["instances"] if instance["start"] == planned.start)
    return next((device["uuid"] for instance in standing for device in instance["devices"]), None)
