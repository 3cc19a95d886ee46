"""A node's offer in each scheduler's own configuration language."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import InvalidInput, NodeFault
from ...hardware.cpu import cpulist
from ...hardware.gpu.selection import Devices
from .offer import Device, Offer, Socket
from .record import HEADER
from .slurm_files import WRITER


@dataclass(frozen=True)
class FileOptions:
    format: str
    path: str
    devices: Devices = "all"
    mesos_resources: str = ""
    mesos_work_dir: str = "/var/lib/mesos"

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> FileOptions:
        given = {name: options[name] for name in cls.__dataclass_fields__ if name in options}
        return cls(**{"path": FORMATS[options["format"]].path, **given})


@dataclass(frozen=True)
class Rendered:
    text: str
    # The same settings as data.
    values: dict[str, Any]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Format:
    render: Callable[[Offer, FileOptions], Rendered]
    path: str
    # What a change to the file does to an agent that has work.
    risk: str


def render(offer: Offer, settings: FileOptions) -> Rendered:
    rendered = FORMATS[settings.format].render(offer, settings)
    devices = [
        {"uuid": device.uuid, "gpu": device.gpu, "type": device.type, "files": list(device.files)}
        for device in offer.offered
    ]
    notes = (*rendered.notes, *(card.warning for card in offer.lost))
    return Rendered(f"{HEADER}\n{rendered.text}\n", {**rendered.values, "devices": devices}, notes)


def _slurm(offer: Offer, settings: FileOptions) -> Rendered:
    counts = Counter(device.type for device in offer.offered)
    gres = "Gres=" + ",".join(f"gpu:{kind}:{count}" for kind, count in sorted(counts.items())) if counts else ""
    lines = [
        *(f"{WRITER}{uuid}" for uuid in offer.cards[:1]),
        f"# slurm.conf needs GresTypes=gpu, and on this node's line {'this' if gres else 'no gpu in Gres'}:",
        f"# {gres}".strip(),
        # Debian's Slurm, for one, is built without NVML.
        "AutoDetect=off",
    ]
    for device in offer.offered:
        files = f"{'MultipleFiles' if device.is_mig else 'File'}={','.join(device.files)}"
        cores = _slurm_cores(device, offer.sockets)
        lines.append(f"Name=gpu Type={device.type} {files}" + (f" Cores={cores}" if cores else ""))
    return Rendered("\n".join(lines), {"gres": gres})


def _slurm_cores(device: Device, sockets: Sequence[Socket]) -> str:
    """Slurm numbers cores socket by socket, whatever Linux calls them, and wants whole sockets."""
    cores: list[int] = []
    first = 0
    for socket in sockets:
        if socket.cpus & device.local_cpus:
            cores += range(first, first + socket.cores)
        first += socket.cores
    return cpulist.render(cores) if len(cores) < first else ""


def _mesos(offer: Offer, settings: FileOptions) -> Rendered:
    numbered = [(number, device) for number, device in _mesos_numbers(offer) if device.gpu in offer.gpus]
    resources = ";".join(filter(None, [settings.mesos_resources.strip(";"), f"gpus:{len(numbered)}"]))
    flags = [f"--resources={resources}"]
    if numbered:
        flags.append(f"--nvidia_gpu_devices={','.join(str(number) for number, _ in numbered)}")
    notes = []
    if any(device.is_mig for device in offer.devices):
        notes.append("MIG needs a patched Mesos agent: the upstream one counts whole GPUs, by their NVML index.")
    lines = [
        *(f"# {note}" for note in notes),
        "# The agent's isolation must include gpu/nvidia, which must let a task open its device's files:",
        *(f"#   {number}: {device.type} {device.uuid} {' '.join(device.files)}" for number, device in numbered),
        'FARFLEET_MESOS_FLAGS="',
        *flags,
        '"',
    ]
    return Rendered("\n".join(lines), {"flags": flags}, tuple(notes))


def _mesos_numbers(offer: Offer) -> list[tuple[int, Device]]:
    if not any(device.is_mig for device in offer.devices):
        return [(device.gpu, device) for device in offer.devices]
    for card in offer.lost:
        if card.index < max(offer.gpus, default=0):
            cause = (
                f"{card.failure.cause}, so farfleet cannot count its devices,"
                " on which Mesos's numbers for the later GPUs depend"
            )
            raise NodeFault(cause, where=str(card), remedy="Repair or remove the card. The file stays as it is.")
    return list(enumerate(offer.devices))


def _nomad(offer: Offer, settings: FileOptions) -> Rendered:
    cores = cpulist.render(offer.partition_cpus)
    if cores and offer.partition_cpus >= cpulist.union(socket.cpus for socket in offer.sockets):
        raise InvalidInput(
            f"partitions cover CPUs {cores}, which leaves Nomad none", remedy="Make a partition smaller."
        )
    ignored = [device.uuid for device in offer.devices if device.gpu not in offer.gpus]
    if offer.lost:
        # A card that does not answer cannot name its devices, and they must not go to Nomad when it returns.
        earlier = re.findall(r'"((?:GPU|MIG)-[^"]+)"', offer.earlier_file)
        offered = {device.uuid for device in offer.offered}
        ignored = [uuid for uuid in dict.fromkeys([*earlier, *ignored]) if uuid not in offered]
    # `reservable_cores` would do too, but a list with gaps crashes some versions' scheduler.
    client = ["client {", "  reserved {", f'    cores = "{cores}"', "  }", "}", ""] if cores else []
    lines = [
        *client,
        "# From version 1.1.0, the plugin offers each MIG device as an nvidia/gpu, in place of its parent.",
        'plugin "nomad-device-nvidia" {',
        "  config {",
        "    enabled         = true",
        f"    ignored_gpu_ids = {json.dumps(ignored)}",
        "  }",
        "}",
    ]
    return Rendered("\n".join(lines), {"reserved_cores": cores, "ignored_gpu_ids": ignored})


FORMATS = {
    "slurm": Format(
        _slurm,
        "/etc/slurm/gres.conf",
        "Slurm aborts the jobs on devices that change, and marks the node invalid while slurm.conf expects others."
        " Drain the node first; then put the new Gres= in slurm.conf, and restart slurmctld and slurmd.",
    ),
    "mesos": Format(
        _mesos,
        "/etc/default/mesos-gpus",
        "A Mesos agent that restarts with other resources cannot recover its tasks (`Incompatible agent info`), unless"
        " they only grew and it has --reconfiguration_policy=additive. Drain it first, then remove {checkpoint}.",
    ),
    "nomad": Format(
        _nomad,
        "/etc/nomad.d/farfleet.hcl",
        "Nomad allocations keep the GPU UUIDs and cores that they were given, and cannot be restarted on ones that are"
        " gone. Drain the node first, then restart the client.",
    ),
}
