"""Gets a node's changed devices into effect in Slurm, before the node is resumed."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import FarfleetError, NotConverged
from ...core.host import Host
from ...core.waiting import wait_for
from ...hardware.gpu.model import Gpu
from ...hardware.gpu.names import spellings
from ...system.slurm import SlurmStatus
from ...system.systemd import Systemd
from ..scheduler_config.concern import slurm_devices
from .slurm import Slurm, is_ours

SLURMD = "slurmd.service"
PROFILE = re.compile(r"[0-9]+g\.[0-9]+gb")


@dataclass(frozen=True)
class DevicesAtDrain:
    uuids: tuple[str, ...] = ()
    # A site may keep some GPUs from Slurm. Then only farfleet's own gres.conf can tell how many it should have.
    all_in_slurm: bool = False

    @classmethod
    def read(cls, host: Host, status: SlurmStatus) -> DevicesAtDrain:
        try:
            uuids = _uuids(_read_gpus(host) or ())
        except FarfleetError:  # A node with a broken driver must still be drainable.
            return cls()
        return cls(uuids, bool(uuids) and status.gpus == len(uuids))

    @classmethod
    def parse(cls, record: Mapping[str, Any]) -> DevicesAtDrain:
        return cls(tuple(record.get("devices") or ()), bool(record.get("all_in_slurm")))

    def as_record(self) -> dict[str, Any]:
        return {"devices": list(self.uuids), "all_in_slurm": self.all_in_slurm}


def await_registration(slurm: Slurm, before: DevicesAtDrain, timeout: float) -> list[str]:
    """slurmd reads its devices once, at start, and the controller judges them then. Return what is unverified."""
    slurm.correct_mark()
    host, earlier, systemd = slurm.host, slurm.status(), Systemd(slurm.host)
    if not is_ours(earlier):
        return []
    # A slurmd that failed on the last run's gres.conf is started again.
    restarts = systemd.present and systemd.show(SLURMD, "ActiveState")["ActiveState"] in ("active", "failed")
    if restarts:
        # Start times are in whole seconds, and the new one has to differ.
        time.sleep(1)
        systemd.restart(SLURMD)
    gpus, listed = _read_gpus(host), slurm_devices(host)

    def obstacles() -> list[str]:
        status = slurm.status()
        faults = []
        is_unheard = not status.flags.isdisjoint({"NOT_RESPONDING", "UNKNOWN"})
        if is_unheard or (restarts and status.started == earlier.started):
            faults.append("slurmd has not registered")
        if "INVALID_REG" in status.flags:
            faults.append("slurmctld calls its registration invalid")
        if has := next(_differences(status, gpus, listed, before), None):
            faults.append(f"slurmctld expects Gres={status.gres}, but the node has {has}")
        return faults

    if remaining := wait_for(obstacles, timeout, poll=min(2, timeout / 10)):
        raise NotConverged(
            f"after {timeout:g} s, {' and '.join(remaining)}; it stays drained",
            where=slurm.node_name,
            remedy="Put the node's Gres= in slurm.conf, restart slurmctld, and run again. The line is in the gres.conf"
            " that farfleet writes, and `farfleet export slurm` prints it.",
        )
    if restarts or not before.uuids or before.uuids == _uuids(gpus or ()):
        return []
    return [
        f"{slurm.node_name} has other GPU devices than when it was drained, and {SLURMD} is not there to restart."
        " Unless slurmd has been restarted since, it gives jobs the old devices."
    ]


def _differences(
    status: SlurmStatus, gpus: Sequence[Gpu] | None, listed: Counter[str] | None, before: DevicesAtDrain
) -> Iterator[str]:
    """Yield what the node has instead. Slurm accepts more devices than it expects, and leaves the rest unused."""
    if listed is not None:
        if not status.has_exactly(listed):
            kinds = ",".join(f"gpu:{kind}:{count}" for kind, count in sorted(listed.items()))
            yield f"{sum(listed.values())} GPU devices for Slurm" + (f" (Gres={kinds})" if kinds else "")
    elif gpus is not None:
        count = len(_uuids(gpus))
        if status.gpus > count or (status.gpus < count and before.all_in_slurm):
            yield f"{count} GPU devices"
        expected = Counter(name for kind in status.gpus_by_type.elements() for name in PROFILE.findall(kind))
        present = Counter(
            name
            for gpu in gpus
            for instance in gpu.instances
            for name in set(PROFILE.findall(" ".join(spellings(gpu.model, instance.placement.profile))))
            for _ in instance.devices
        )
        yield from (f"{present[name]} of {name}" for name in expected - present)


def _uuids(gpus: Sequence[Gpu]) -> tuple[str, ...]:
    return tuple(str(device.uuid) for gpu in gpus for device in (gpu.devices if gpu.mig_enabled else (gpu,)))


def _read_gpus(host: Host) -> Sequence[Gpu] | None:
    from ...hardware.gpu import nvml  # Slow to import, and a survey's question about the record does not need it.

    try:
        return nvml.observe(host).gpus
    except nvml.NoDriver:
        return None
