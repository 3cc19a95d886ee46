"""What can be wrong with `farfleet_scheduler_config` before any node is asked."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.hardware.cpu import cpulist
from ...inputs import schemas
from ...inputs.context import Context
from ..scheduler import declaration as scheduler


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    if "format" not in options:
        yield context.fault("'format' is missing", "Give slurm, mesos or nomad.")
        return
    for key in options:
        if key.startswith("mesos_") and options["format"] != "mesos":
            yield context.fault(f"this option has no meaning for {options['format']}", "Remove it.", key)
    if context.gpus is not None and isinstance(options.get("devices"), list):
        for position, device in enumerate(options["devices"]):
            if str(device).isdecimal() and int(device) >= len(context.gpus):
                remedy = f"Choose one that exists: this host has {len(context.gpus)}, numbered from 0."
                yield context.fault(f"there is no GPU {device}", remedy, "devices", position)


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    if options.get("format") == "nomad":
        return {**options, "declared_cpus": _declared_cpus(context)}
    declared = scheduler.declared(context)
    asks_slurm = declared and declared.name == "slurm" and not declared.drain_command
    return {**options, "slurm_node": declared.node_name} if declared and asks_slurm else dict(options)


def _declared_cpus(context: Context) -> str:
    """Return the CPUs that partitions list. Faults in that variable are for its own concern to report."""
    declared = context.variable("farfleet_cpusets")
    if schemas.faults("cpusets", declared, str) or declared.get("state") == "absent":
        return ""
    with suppress(InvalidInput):
        lists = (cpulist.parse(each.get("cpus", "")) for each in declared.get("partitions", ()))
        return cpulist.render(cpulist.union(lists))
    return ""
