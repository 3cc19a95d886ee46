"""Drains and resumes a Slurm node. The drain's reason says whose drain it is.

From 23.02.7, Slurm replaces any reason when a node's registration is invalid, as it is until slurm.conf has the new
devices. So farfleet also marks the node's comment, which Slurm leaves alone.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...core.host import Host
from ...system.slurm import SlurmStatus, read_status, read_statuses

REASON = "farfleet: changing the node"
MARK = "[drained by farfleet]"
RESUMED = "resumed by farfleet"
# Linux limits the length of one argument.
NODE_LISTS_AT_ONCE = 500
# How the reasons start that Slurm gives an invalid registration. For a few faults it gives none.
INVALID_REGISTRATION = re.compile(
    r"gres/\S+ (count|type|GRES|invalid GRES) |Invalid GRES (index|Links) |Could not unpack gres data"
    r"|Low (socket\*core\*thread count|CPUs|RealMemory|TmpDisk)($|,| [(\[:])|CoreSpec differ|RestrictedCoresPerGPU[=:]"
    r"|Reported active features|Failed to (parse dynamic_conf|set topology) |$"
)


def is_marked(status: SlurmStatus) -> bool:
    return MARK in status.comment


def is_ours(status: SlurmStatus) -> bool:
    """It takes DRAIN, because a node that goes DOWN can still show the reason of a drain that has ended."""
    was_ours = is_marked(status) and INVALID_REGISTRATION.match(status.reason) is not None
    return "DRAIN" in status.flags and (status.reason.startswith(REASON) or was_ours)


@dataclass(frozen=True)
class Slurm:
    host: Host
    node_name: str

    def status(self) -> SlurmStatus:
        return read_status(self.host, self.node_name)

    def drained_by_farfleet(self) -> set[str]:
        return {name for name, status in read_statuses(self.host).items() if is_ours(status)}

    def jobs(self) -> list[str]:
        listed = self.host.query(["squeue", "--all", "--noheader", f"--nodelist={self.node_name}", "--format=%i (%u)"])
        return [f"job {line}" for line in listed.stdout.splitlines()]

    def has_jobs_by_node(self) -> dict[str, bool]:
        """For every node of the cluster. A node's state would not do: with only suspended jobs, it is IDLE."""
        lists = sorted(set(self.host.query(["squeue", "--all", "--noheader", "--format=%N"]).stdout.split()))
        busy: set[str] = set()
        for at in range(0, len(lists), NODE_LISTS_AT_ONCE):
            joined = ",".join(lists[at : at + NODE_LISTS_AT_ONCE])
            busy.update(self.host.query(["scontrol", "show", "hostnames", joined]).stdout.split())
        return {name: name in busy for name in read_statuses(self.host)}

    def drain(self) -> None:
        status = self.status()
        if not status.is_out_of_service:
            self._update("State=DRAIN", f"Reason={REASON}", _comment(status, marked=True))

    def resume(self) -> None:
        """Someone else's drain stays, and only loses the mark."""
        status = self.status()
        if is_ours(status):
            self._update("State=RESUME")
            status = self.status()
        # Without accounting the reason stays, and a drain by Slurm itself, as for a failed epilog, would inherit it.
        if status.reason.startswith(REASON) and not status.is_out_of_service:
            self._update(f"Reason={RESUMED}")
        if is_marked(status):
            self._update(_comment(status, marked=False))

    def correct_mark(self) -> None:
        """Call this before slurmd registers, while the reason still says whose drain it is."""
        status = self.status()
        if is_marked(status) != is_ours(status):
            self._update(_comment(status, marked=is_ours(status)))

    def _update(self, *settings: str) -> None:
        self.host.run(["scontrol", "update", f"NodeName={self.node_name}", *settings])


def _comment(status: SlurmStatus, *, marked: bool) -> str:
    own = status.comment.replace(MARK, "").strip()
    return "Comment=" + (f"{own} {MARK}".strip() if marked else own)
