"""A Slurm node's state, through scontrol and squeue. The drain's reason says whose drain it is."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...core.errors import FarfleetError, InvalidInput
from ...core.host import Host

REASON = "farfleet: changing the node"


@dataclass(frozen=True)
class SlurmStatus:
    # Such as IDLE and DRAIN.
    flags: frozenset[str]
    reason: str
    gres: str
    # When the slurmd that last registered was started.
    started: str

    @property
    def gpus(self) -> int:
        """The count in gpu:3g.40gb:2(S:0-1),gpu:1 and the like."""
        entries = (entry.split(":") for entry in re.sub(r"\([^)]*\)", "", self.gres).split(","))
        return sum(int(parts[-1]) if parts[-1].isdigit() else 1 for parts in entries if parts[0] == "gpu")

    @property
    def is_out_of_service(self) -> bool:
        return not self.flags.isdisjoint({"DRAIN", "DOWN", "FAIL"})

    @property
    def is_ours(self) -> bool:
        return self.is_out_of_service and self.reason.startswith(REASON)


@dataclass(frozen=True)
class Slurm:
    host: Host
    node_name: str

    def status(self) -> SlurmStatus:
        shown = self.host.query(["scontrol", "show", "node", self.node_name], check=False)
        text = (shown.stdout + shown.stderr).strip()
        if re.search(r"^Node \S+ not found", text, re.MULTILINE):
            raise InvalidInput("Slurm has no such node", where=self.node_name, remedy="Set `node_name`.")
        # Match at the start of a line, because a reason or a comment may contain `State=` too.
        state, reason, gres = (re.search(rf"^ +{key}=(.*)", text, re.MULTILINE) for key in ("State", "Reason", "Gres"))
        if shown.returncode or not state:
            raise FarfleetError(
                f"`scontrol show node` gave no state: {text[:300]}",
                where=self.node_name,
                remedy="Check that slurmctld answers on the node.",
            )
        flags = frozenset(state[1].split()[0].split("+"))
        started = re.search(r" SlurmdStartTime=(\S+)", text)
        return SlurmStatus(flags, *(found[1] if found else "" for found in (reason, gres, started)))

    def drained_by_farfleet(self) -> set[str]:
        # Unlike sinfo, scontrol also shows nodes that are in no partition.
        lines = self.host.query(["scontrol", "--all", "--oneliner", "show", "nodes"]).stdout.splitlines()
        return {line.split()[0].removeprefix("NodeName=") for line in lines if f" Reason={REASON}" in line}

    def jobs(self) -> list[str]:
        listed = self.host.query(["squeue", "--all", "--noheader", f"--nodelist={self.node_name}", "--format=%i (%u)"])
        return [f"job {line}" for line in listed.stdout.splitlines()]

    def drain(self) -> None:
        self._update("State=DRAIN", f"Reason={REASON}")

    def resume(self) -> None:
        self._update("State=RESUME")

    def _update(self, *settings: str) -> None:
        self.host.run(["scontrol", "update", f"NodeName={self.node_name}", *settings])
