"""What can be wrong with `farfleet_scheduler_config` before any node is asked."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.core.errors import FarfleetError
from ...inputs.context import Context


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    if "format" not in options:
        yield context.fault("'format' is missing", "Give slurm, mesos or nomad.")
        return
    for key in options:
        if key.startswith("mesos_") and options["format"] != "mesos":
            yield context.fault(f"it has no meaning for {options['format']}", "Remove it.", key)
    if context.gpus is not None and isinstance(options.get("devices"), list):
        for position, device in enumerate(options["devices"]):
            if str(device).isdecimal() and int(device) >= len(context.gpus):
                remedy = f"This host has {len(context.gpus)}, numbered from 0."
                yield context.fault(f"there is no GPU {device}", remedy, "devices", position)
