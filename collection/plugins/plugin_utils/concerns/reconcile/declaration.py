"""`farfleet_reconcile`. The manifest may be large, so it is read once for a pool rather than here, for each host."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.core.errors import FarfleetError
from ...inputs import schemas
from ...inputs.context import Context
from ..scheduler import declaration as scheduler
from .workload import Workload

NODE_OPTIONS = ("devices", "pause_services", "partition")


def is_absent(options: Mapping[str, Any]) -> bool:
    return bool(options.get("state") == "absent")


def waits(options: Mapping[str, Any], context: Context) -> bool:
    """A pull that waited would not see the commits made meanwhile."""
    runs = options.get("mode") == "run" and not is_absent(options)
    return runs and bool(options.get("wait", not context.is_pulled))


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if is_absent(options):
        return
    if isinstance(options["workload"], str):
        context.find_file(options["workload"])
    pool, memberships = options.get("pool"), context.variable("group_names")
    if pool not in (None, "all") and memberships is not None and pool not in memberships:
        remedy = schemas.suggest(pool, ["all", *memberships])
        yield context.fault(f"{context.host} is not in a group named {pool!r}", remedy, "pool")
    partition, cpusets = options.get("partition"), context.variable("farfleet_cpusets")
    if partition and cpusets is not None and not schemas.faults("cpusets", cpusets, context.locate):
        declared = [each["name"] for each in cpusets.get("partitions", ())]
        if partition not in declared:
            remedy = schemas.suggest(partition, declared)
            yield context.fault(f"farfleet_cpusets has no partition {partition!r}", remedy, "partition")


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """Without a `share` added, the node previews the one that it stored last."""
    declared = scheduler.declared(context)
    own = {key: options[key] for key in NODE_OPTIONS if key in options}
    own["mig_strategy"] = declared and declared.mig_strategy
    if is_absent(options):
        own["release"] = options.get("name") or Workload.load(options, context.find_file).name
    return own
