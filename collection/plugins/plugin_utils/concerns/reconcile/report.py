"""What `reconcile` returns of a host's share."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan, PlannedInstance
from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.concerns.reconcile.runner.progress import QUEUED, RUNNING
from ....module_utils.concerns.reconcile.runner.report import BatchReport
from ....module_utils.hardware.gpu.model import WHOLE

SHOWN_FIGURES = ("makespan", "lower_bound", "makespans", "guessed", "services")


def describe_share(share: Share, result: Mapping[str, Any]) -> dict[str, Any]:
    """`result` is the node's; in a preview, a device yet to be made has no UUID."""
    figures = {key: value for key, value in share.figures.to_json().items() if key in SHOWN_FIGURES}
    described = {
        "workload": share.workload,
        "plan_hash": share.inputs,
        **figures,
        "replicas": _replicas(share, result["gpus"]),
    }
    if share.figures.static:
        return {**described, "tasks": _static_tasks(share, result["gpus"])}
    return described | describe_batch(BatchReport.from_json(result["batch"]), share.host)


def describe_batch(batch: BatchReport, host: str) -> dict[str, Any]:
    fields = batch.to_json()
    tasks = [{**task, "host": host} for task in fields.pop("tasks")]
    return {"batch": fields, "tasks": tasks}


def batch_in(result: Mapping[str, Any]) -> BatchReport | None:
    """Read a node's result, or one whose tasks `describe_batch` has moved out of the batch."""
    return BatchReport.from_json({"tasks": result.get("tasks"), **result["batch"]}) if "batch" in result else None


def unended_tasks(batch: BatchReport) -> list[str]:
    return [task.name for task in batch.tasks if task.status in (QUEUED, RUNNING)]


def awaited_tasks(batch: BatchReport, share: Share) -> list[str]:
    """A task that was removed while it ran leaves the report when it ends, and its result does not count."""
    return sorted(set(share.task_names).intersection(unended_tasks(batch)))


def _static_tasks(share: Share, gpus: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    placed = ((planned, instance) for planned in share.gpus for instance in planned.instances)
    return [{**run._asdict(), **_where(planned, each, gpus)} for planned, each in placed for run in each.tasks]


def _replicas(share: Share, gpus: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{"service": each.service, **_where(gpu, each, gpus)} for gpu in share.gpus for each in gpu.replicas]


def _where(planned: GpuPlan, instance: PlannedInstance, gpus: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    gpu = next(gpu for gpu in gpus if gpu["uuid"] == planned.uuid)
    return {
        "host": planned.node,
        "gpu": gpu["index"],
        "gpu_uuid": planned.uuid,
        "placement": None if instance.profile == WHOLE else str(instance),
        "uuid": _device_uuid(gpu, instance),
    }


def _device_uuid(gpu: Mapping[str, Any], planned: PlannedInstance) -> str | None:
    if planned.profile == WHOLE:
        return str(gpu["uuid"])
    existing = (instance for instance in gpu["instances"] if instance["start"] == planned.start)
    return next((device["uuid"] for instance in existing for device in instance["devices"]), None)
