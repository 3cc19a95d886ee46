"""What Slurm's controller says of its nodes, through scontrol."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.errors import FarfleetError, NodeFault
from ..core.host import Host

UNTYPED = ""


@dataclass(frozen=True)
class SlurmStatus:
    # Such as IDLE and DRAIN.
    flags: frozenset[str]
    # Without accounting, the last reason stays after the node is resumed.
    reason: str
    gres: str
    # When the slurmd that last registered was started.
    started: str
    comment: str = ""

    @property
    def gpus_by_type(self) -> Counter[str]:
        """The counts in gpu:3g.40gb:2(S:0-1),gpu:1 and the like."""
        counts: Counter[str] = Counter()
        for entry in re.sub(r"\([^)]*\)|:no_consume", "", self.gres).split(","):
            if parts := re.fullmatch(r"gpu(?::(?![0-9]+$)([^:]+))?(?::([0-9]+))?", entry):
                counts[(parts[1] or UNTYPED).lower()] += int(parts[2] or 1)
        return +counts

    @property
    def gpus(self) -> int:
        return sum(self.gpus_by_type.values())

    @property
    def is_out_of_service(self) -> bool:
        return not self.flags.isdisjoint({"DRAIN", "DOWN", "FAIL"})

    def has_exactly(self, devices: Mapping[str, int]) -> bool:
        """`devices` are counts by type. A count without a type in slurm.conf stands for any."""
        named = {kind: count for kind, count in self.gpus_by_type.items() if kind != UNTYPED}
        return self.gpus == sum(devices.values()) and all(devices.get(kind, 0) >= named[kind] for kind in named)


def read_status(host: Host, node_name: str) -> SlurmStatus:
    shown = host.query(["scontrol", "show", "node", node_name], check=False)
    text = (shown.stdout + shown.stderr).strip()
    if re.search(r"^Node \S+ not found", text, re.MULTILINE):
        raise NodeFault(
            "Slurm has no such node",
            where=node_name,
            remedy="Set `node_name` in `farfleet_scheduler` to the name that `sinfo -N` shows.",
        )
    status = _parse(text)
    if shown.returncode or not status.flags:
        raise FarfleetError(
            f"`scontrol show node` gave no state: {text[:300]}",
            where=node_name,
            remedy="Check that slurmctld answers on the node.",
        )
    return status


def read_statuses(host: Host) -> dict[str, SlurmStatus]:
    # Unlike sinfo, scontrol also shows nodes that are in no partition.
    text = host.query(["scontrol", "--all", "show", "nodes"]).stdout
    return {node.split()[0]: _parse(node) for node in re.split(r"(?m)^NodeName=", text)[1:]}


def _parse(text: str) -> SlurmStatus:
    def field(pattern: str) -> str:
        # Match at the start of a line, because a reason or a comment may contain `State=` too.
        found = re.search(rf"^ +{pattern}", text, re.MULTILINE)
        return found[1] if found else ""

    return SlurmStatus(
        flags=frozenset(filter(None, field(r"State=(\S+)").split("+"))),
        reason=field("Reason=(.*)"),
        gres=field("Gres=(.*)"),
        started=field(r"BootTime=.* SlurmdStartTime=(.*)"),
        comment=field("Comment=(.*)"),
    )
