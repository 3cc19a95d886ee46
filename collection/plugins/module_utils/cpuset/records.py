"""The last verified partitions: what boot restores, and what keeps an allocation in its place."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import FarfleetError
from ..host import Host
from ..store import StateFile
from .model import Partition

STATE = StateFile("cpusets")


def load(host: Host) -> tuple[Partition, ...]:
    try:
        return tuple(map(Partition.parse, STATE.load(host).get("partitions", ())))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FarfleetError(
            f"a partition's record is damaged ({error!r})", where=STATE.path, remedy="Move it aside and run again."
        ) from error


def save(host: Host, partitions: Sequence[Partition]) -> None:
    STATE.save(host, {"partitions": [partition.as_record() for partition in partitions]} if partitions else {})
