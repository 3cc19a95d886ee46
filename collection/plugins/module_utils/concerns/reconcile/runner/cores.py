"""Gives tasks cores of their own. Claims are kept for the node, so that two batches share none."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ....core.errors import FarfleetError, InvalidInput
from ....core.host import Host
from ....core.store import STATE_DIR, StateFile
from ....hardware.cpu import cgroups, facts, records, topology
from ....hardware.cpu.cpulist import Cpus
from ....hardware.cpu.partitions import Partition
from ....hardware.cpu.topology import Core
from ....hardware.gpu import nvml
from ....hardware.gpu.model import Gpu
from . import processes, shapes
from .batch import BATCHES, Batch, batches
from .events import Attempt
from .processes import ProcessId

CLAIMS = StateFile(f"{BATCHES}/.cores")
CLAIMS_SHAPE = {"claims": [(shapes.PROCESS, [int])]}
CLAIMS_LOCK = f"{STATE_DIR}/{BATCHES}/.cores.lock"


def partitions(host: Host) -> dict[str, Cpus]:
    return {each.name: each.cpus for each in records.load(host)}


def choose_partition(
    host: Host, known: Mapping[str, Cpus], declared: str | bool | None, pci_addresses: Iterable[str]
) -> str | None:
    """Unless a CPU partition is `declared`, take the one with the most CPUs near the GPUs."""
    if declared is not None or not known:
        return str(declared) if declared else None
    near = {cpu for address in pci_addresses for cpu in topology.cpus_near(host, address)}
    return max(sorted(known), key=lambda name: (len(known[name] & near), len(known[name])))


def cores_of(host: Host, cpus: Cpus) -> list[Core]:
    """Where sysfs tells nothing, each CPU counts as a core."""
    known = topology.read_topology(host).cores or [Core(frozenset({cpu}), 0, 0) for cpu in sorted(cpus)]
    return [replace(core, cpus=core.cpus & cpus) for core in known if core.cpus & cpus]


def core_limit(host: Host, known: Mapping[str, Cpus], declared: str | bool | None, gpus: Iterable[Gpu]) -> int | None:
    partition = known.get(choose_partition(host, known, declared, [gpu.pci_address for gpu in gpus]) or "")
    return len(cores_of(host, partition or cgroups.system_cpus(host) or topology.read_topology(host).online)) or None


class Cores:
    def __init__(self, batch: Batch, *, is_pinning: bool = False) -> None:
        self._batch, self._host, self._is_pinning = batch, batch.host, is_pinning
        self._allowed = frozenset(os.sched_getaffinity(0))
        # Unknown at first: an earlier runner may have moved tasks.
        self._left_over: Cpus | None = None

    @cached_property
    def partition(self) -> Partition | None:
        assignment = self._batch.progress.assignment
        addresses = [self._addresses.get(str(gpu.uuid), "") for gpu in assignment.gpus]
        name = choose_partition(self._host, partitions(self._host), assignment.settings.partition, addresses)
        return facts.partition_named(self._host, name) if name else None

    @cached_property
    def _cores(self) -> list[Core]:
        return cores_of(self._host, self.partition.cpus if self.partition else self._allowed)

    @cached_property
    def _addresses(self) -> dict[str, str]:
        return {gpu.uuid: gpu.pci_address for gpu in nvml.Reader(self._host).snapshot(with_instances=False).gpus}

    @property
    def count(self) -> int:
        """0 if the cores cannot be read. A task that wants some then fails as it starts, with the cause."""
        try:
            return len(self._cores)
        except FarfleetError:
            return 0

    def claim(self, count: int, gpu: str, holder: ProcessId) -> list[int] | None:
        """Return CPUs that are `holder`'s for as long as it lives, or None if too few are free now."""
        if count > len(self._cores):
            where = f"partition {self.partition.name}" if self.partition else "this node"
            raise InvalidInput(f"it needs {count} cores, and {where} has {len(self._cores)}", remedy="Lower `cpus`.")
        store = self._batch.store
        with store.lock(float("inf"), CLAIMS_LOCK):
            stored = CLAIMS.load_if_sound(store, CLAIMS_SHAPE).get("claims") or self._claims_in_journals()
            claims = [[owner, cpus] for owner, cpus in stored if ProcessId(*owner).is_alive(self._batch.boot)]
            claims = [claim for claim in claims if ProcessId(*claim[0]) != holder]
            own = (attempt.cpus for attempt in self._batch.progress.running.values())
            taken = {cpu for cpus in (*own, *(cpus for _, cpus in claims)) for cpu in cpus}
            free = [core for core in self._cores if not core.cpus & taken]
            if len(free) < count:
                return None
            near = topology.cpus_near(self._host, self._addresses.get(gpu, ""))
            chosen = sorted(topology.cpus_of(topology.take_cores(free, count, near)))
            CLAIMS.save(store, {"claims": [*claims, [holder, chosen]]})
            return chosen

    def _claims_in_journals(self) -> list[Any]:
        """For when the file of claims is lost."""
        running = (
            attempt for batch in batches(self._host, self._batch.store) for attempt in batch.progress.running.values()
        )
        return [[attempt.supervisor, attempt.cpus] for attempt in running if attempt.cpus]

    def keep_others_off(self, running: Collection[Attempt]) -> None:
        """Move the tasks without `cpus` to the cores that no task has. If there are none, they share all."""
        left_over = self._allowed.difference(*(attempt.cpus for attempt in running)) or self._allowed
        unpinned = (attempt.supervisor for attempt in running if not attempt.cpus)
        others = [supervisor.pid for supervisor in unpinned if supervisor.is_alive(self._batch.boot)]
        if others and self._is_pinning and not left_over == self._left_over == self._allowed:
            processes.confine(others, left_over)
            processes.confine(processes.descendants(others), left_over)
        self._left_over = left_over

    @property
    def left_over(self) -> Sequence[int]:
        """The CPUs for a container without `cpus`, which inherits no affinity. Empty if it may use them all."""
        return () if self._left_over == self._allowed else sorted(self._left_over or ())
