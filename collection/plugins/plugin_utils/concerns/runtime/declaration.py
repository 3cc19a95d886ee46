"""farfleet_runtime on the controller."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ....module_utils.core.errors import FarfleetError, InvalidInput
from ...inputs.context import Context


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    if options.get("state") == "absent":
        return
    engine = options.get("engine")
    if engine is None:
        yield InvalidInput(
            "'engine' is missing", where=context.locate([]), remedy="Add it: docker, containerd, crio or none."
        )
    elif "cgroup_driver" in options and engine != "containerd":
        yield InvalidInput(
            "only containerd has a cgroup driver for each runtime",
            where=context.locate(["cgroup_driver"]),
            remedy="Leave it out.",
        )
    if engine == "none" and "default" in options:
        yield InvalidInput(
            "without an engine there is no default runtime",
            where=context.locate(["default"]),
            remedy="Leave it out, or name the engine.",
        )


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    return dict(options)
