"""The last verified partitions. Boot restores them, and a partition declared by `cores` keeps these CPUs."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.host import Host
from ...core.store import StateFile
from .partitions import Partition

STATE = StateFile("cpusets")
# The step that writes it. Files that list the partitions are written again after that step.
RECORD_ACTION = "record_partitions"


def load(host: Host) -> tuple[Partition, ...]:
    with STATE.parsing("a partition's record", "Move it aside and run again."):
        return tuple(map(Partition.parse, STATE.load(host).get("partitions", ())))


def save(host: Host, partitions: Sequence[Partition]) -> None:
    STATE.save(host, {"partitions": [partition.as_record() for partition in partitions]} if partitions else {})
