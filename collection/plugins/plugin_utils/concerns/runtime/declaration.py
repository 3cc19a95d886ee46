"""What can be wrong with `farfleet_runtime` before any node is asked."""

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.core.errors import FarfleetError
from ...inputs.context import Context


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    engine = options.get("engine")
    if engine is None:
        yield context.fault("'engine' is missing", "Add it: docker, containerd, crio or none.")
    elif "cgroup_driver" in options and engine != "containerd":
        yield context.fault("only containerd has a cgroup driver for each runtime", "Leave it out.", "cgroup_driver")
    if engine == "none" and "default" in options:
        yield context.fault(
            "without an engine there is no default runtime", "Leave it out, or name the engine.", "default"
        )
