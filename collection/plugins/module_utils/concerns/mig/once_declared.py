"""Which GPUs the inventory's `farfleet_mig` has ever selected on this node.

A workload without `devices` takes those once they are dropped. It leaves alone any other GPU of `mig`'s, such as one
that a task of the user's own has laid out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ...core.converge import Check
from ...core.errors import FarfleetError
from ...core.host import Host
from ...core.steps import Step
from ...core.store import StateFile
from ...hardware.gpu import records
from ...hardware.gpu.model import GpuSnapshot
from ...hardware.gpu.selection import Selection, answering

FILE = StateFile("mig_selections")


def uuids(host: Host, snapshot: GpuSnapshot) -> set[str]:
    with FILE.parsing("the record of the GPUs that `farfleet_mig` has selected", "Move the file aside and run again."):
        selections = map(Selection.parse, FILE.load(host).get("selections", ()))
        return {
            gpu.uuid
            for each in selections
            for gpu in answering(snapshot, each.devices, must_exist=False, device_filter=each.device_filter)
        }


def remember(host: Host, options: Mapping[str, Any]) -> None:
    """`moves` marks the options of the inventory's own declaration. The file lasts while `mig` owns a GPU."""
    is_declared = "moves" in options and options.get("state") != "absent"
    selections = list(FILE.load(host).get("selections", ()))
    for each in map(Selection.parse, options.get("gpus", ()) if is_declared else ()):
        if (fields := {"devices": each.devices, "device_filter": list(each.device_filter)}) not in selections:
            selections.append(fields)
    is_needed = selections and records.MIG_OWNER in records.owners(host).values()
    FILE.save(host, {"selections": selections} if is_needed else {})


@dataclass
class OnceDeclared(Check[None]):
    """It has no steps. The record is brought up to date after any run that changes an owner or a layout."""

    host: Host
    options: Mapping[str, Any]
    name = "selections"

    def observe(self) -> None:
        pass

    @contextmanager
    def guard(self, steps: Sequence[Step]) -> Iterator[None]:
        try:
            yield
        finally:
            # Without the record, a GPU only stays with `mig`, and runs warn of that.
            with suppress(OSError, FarfleetError):
                remember(self.host, self.options)
