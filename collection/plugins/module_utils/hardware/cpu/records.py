"""The last verified partitions: what boot restores, and what keeps an allocation in its place."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.errors import FarfleetError
from ...core.host import Host
from ...core.store import StateFile
from .partitions import Partition

STATE = StateFile("cpusets")
# The step that writes it. Files that list the partitions are written again after that step.
RECORD_ACTION = "record_partitions"


def load(host: Host) -> tuple[Partition, ...]:
    try:
        return tuple(map(Partition.parse, STATE.load(host).get("partitions", ())))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FarfleetError(
            f"a partition's record is damaged ({error!r})", where=STATE.path, remedy="Move it aside and run again."
        ) from error


def save(host: Host, partitions: Sequence[Partition]) -> None:
    STATE.save(host, {"partitions": [partition.as_record() for partition in partitions]} if partitions else {})
