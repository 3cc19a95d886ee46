"""A partition as the cpuset module's options declare it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...hardware.cpu import cpulist
from ...hardware.cpu.cpulist import Cpus
from ...hardware.cpu.partitions import Isolation


@dataclass(frozen=True)
class DeclaredPartition:
    """It has either `cpus` or `cores`."""

    name: str
    isolation: Isolation = Isolation.EXCLUSIVE
    cpus: Cpus = frozenset()
    cores: int = 0
    near_gpu: int | str | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> DeclaredPartition:
        return cls(
            name=fields["name"],
            isolation=Isolation(fields.get("isolation", cls.isolation)),
            cpus=cpulist.parse(fields.get("cpus", ""), f"partition {fields['name']}"),
            cores=fields.get("cores", 0),
            near_gpu=fields.get("near_gpu"),
        )

    @property
    def label(self) -> str:
        return f"partition {self.name}"
