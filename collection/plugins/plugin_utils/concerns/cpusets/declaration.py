"""What can be wrong with `farfleet_cpusets` before any node is asked."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.concerns.cpusets.allocation import DeclaredPartition, overlap_error, overlaps
from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.hardware.cpu import cpulist
from ....module_utils.hardware.cpu.partitions import slice_name
from ...inputs import schemas
from ...inputs.context import Context


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    if "partitions" not in options:
        yield context.fault("'partitions' is missing", "List them, or remove them all with `state: absent`.")
        return
    partitions = options["partitions"]
    malformed = [fault for position in range(len(partitions)) for fault in _own_faults(partitions, position, context)]
    yield from malformed
    if not malformed:
        requests = [DeclaredPartition.parse(fields) for fields in partitions]
        for first, second, common in overlaps(requests):
            yield overlap_error(requests[first], common, context.locate(["partitions", second, "cpus"]))


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    if options.get("state") == "absent":
        return {"state": "absent", "partitions": [{"name": each["name"]} for each in options.get("partitions", ())]}
    # On a first run the file is not on the node yet. Faults in that variable are for its own concern to report.
    file = context.variable("farfleet_scheduler_config")
    is_kept = not schemas.faults("scheduler_config", file, str) and file.get("state") != "absent"
    return {**options, "nomad_file": file} if is_kept and file.get("format") == "nomad" else dict(options)


def _own_faults(partitions: list[dict[str, Any]], position: int, context: Context) -> Iterator[FarfleetError]:
    def fault(cause: str, remedy: str, *key: str) -> InvalidInput:
        return context.fault(cause, remedy, "partitions", position, *key)

    fields = partitions[position]
    unit = slice_name(fields["name"])
    for earlier in partitions[:position]:
        if slice_name(earlier["name"]) == unit:
            yield fault(f"it would share {unit} with an earlier partition, {earlier['name']}", "Rename one.", "name")
    if ("cpus" in fields) == ("cores" in fields):
        has = "both `cpus` and" if "cpus" in fields else "neither `cpus` nor"
        yield fault(f"partition {fields['name']} has {has} `cores`", "Give exactly one.")
    try:
        if "cpus" in fields and not cpulist.parse(fields["cpus"]):
            yield fault("the list is empty", 'Write one such as "8-11,14".', "cpus")
    except InvalidInput as error:
        yield fault(error.cause, error.remedy, "cpus")
    gpu = str(fields.get("near_gpu"))
    if context.gpus is not None and gpu.isdecimal() and int(gpu) >= len(context.gpus):
        yield fault(
            f"there is no GPU {gpu}",
            f"Choose one that exists: this host has {len(context.gpus)}, numbered from 0.",
            "near_gpu",
        )
