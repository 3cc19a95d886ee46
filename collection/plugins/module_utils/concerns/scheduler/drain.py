"""Drains and resumes this node, through Slurm or the operator's own commands.

Closing the node and waiting for it to empty are separate requests, because nodes are closed one at a time.
"""

from __future__ import annotations

import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.converge import Resource, converge
from ...core.errors import FarfleetError, NotConverged, Refused
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Step
from ...core.store import StateFile
from ...core.waiting import wait_for
from ...system.systemd import Systemd
from .slurm import Slurm, SlurmStatus

# Written before a drain and removed after its end, so that the next survey finds an interrupted change.
RECORD = StateFile("drain")
SLURMD = "slurmd.service"


@dataclass(frozen=True)
class Node:
    host: Host
    name: str
    max_unavailable: int
    drain_timeout: float
    resume_timeout: float
    drain_command: Sequence[str]
    resume_command: Sequence[str]

    @classmethod
    def parse(cls, options: Mapping[str, Any], host: Host) -> Node:
        keys = ("node_name", "max_unavailable", "drain_timeout", "resume_timeout", "drain_command", "resume_command")
        return cls(host, *(options[key] for key in keys))

    @property
    def slurm(self) -> Slurm | None:
        return None if self.drain_command else Slurm(self.host, self.name)

    def observe(self) -> Observed:
        return Observed(RECORD.load(self.host), self.slurm.status() if self.slurm else None)

    def run(self, option: str, command: Sequence[str], timeout: float) -> None:
        """Errors name the option, because the command's arguments may hold a token."""
        try:
            self.host.run(command, timeout=timeout)
        except FarfleetError as error:
            error.cause, error.where = error.cause.replace(shlex.join(command), option), self.name
            raise

    def reopen(self) -> None:
        if self.slurm is None:
            self.run("resume_command", self.resume_command, self.resume_timeout)
        elif self.slurm.status().is_ours:
            self.slurm.resume()
        RECORD.save(self.host, {})


@dataclass(frozen=True)
class Observed:
    record: Mapping[str, Any]
    slurm: SlurmStatus | None


def answer(request: Request, host: Host) -> dict[str, Any]:
    options = request.options
    node, stage = Node.parse(options, host), options["stage"]
    if stage == "status":
        return {"record": RECORD.load(host)}
    resource: Resource[Any, Step]
    if stage == "close":
        resource = Closing(node, options["baseline"], options["disregarded"])
    elif stage == "empty":
        resource = Emptying(node, options["undo"])
    else:
        resource = Reopening(node)
        if node.slurm and not host.read_only:
            _await_registration(node, node.slurm)
    return converge([resource], request.policy, check_mode=host.read_only, host=host)


@dataclass
class Closing(Resource[Observed, Step]):
    node: Node
    baseline: Mapping[str, str] | None
    disregarded: Collection[str]
    name = "drain"

    def observe(self) -> Observed:
        observed, slurm = self.node.observe(), self.node.slurm
        if slurm and observed.slurm and not observed.slurm.is_out_of_service:
            others = slurm.drained_by_farfleet().difference(self.disregarded)
            require_room(self.node.name, others, self.node.max_unavailable)
        return observed

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        # Once an operator has drained the node too, site.yml must no longer put it back.
        is_taken_over = self.baseline is None and observed.record.get("baseline") is not None
        steps = [Step("record", self.node.name, "note the drain")] if is_taken_over or not observed.record else []
        if observed.slurm and not observed.slurm.is_out_of_service:
            steps.append(Step("cordon", self.node.name, "drain the node in Slurm"))
        return steps

    def apply(self, step: Step) -> None:
        if step.action == "record":
            RECORD.save(self.node.host, {"baseline": self.baseline})
        elif self.node.slurm:
            self.node.slurm.drain()

    def restore(self, observed: Observed) -> None:
        if self.node.slurm and not observed.record:
            self.node.reopen()

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        return {"drained": bool(steps or observed.record)}


@dataclass
class Emptying(Resource[Sequence[str], Step]):
    """Nothing is cancelled. The effect of `drain_command` cannot be observed, so it runs each time."""

    node: Node
    # Whether this run closed the node, and so reopens it if the work does not leave.
    undo: bool
    has_run: bool = field(default=False, init=False)
    name = "work"

    def observe(self) -> list[str]:
        if self.node.slurm:
            return self.node.slurm.jobs()
        return [] if self.has_run else ["drain_command"]

    def plan(self, observed: Sequence[str], upstream: Sequence[Step]) -> list[Step]:
        return [Step("evict", self.node.name, f"wait for {', '.join(observed)}")] if observed else []

    def apply(self, step: Step) -> None:
        node = self.node
        if node.slurm is None:
            node.run("drain_command", node.drain_command, node.drain_timeout)
            self.has_run = True
        elif jobs := wait_for(self.observe, node.drain_timeout, poll=min(5, node.drain_timeout / 10)):
            raise Refused(
                f"not drained after {node.drain_timeout:g} s: it still runs {', '.join(jobs)}",
                where=node.name,
                remedy="Let the work finish, or raise `drain_timeout`.",
            )

    def restore(self, observed: Sequence[str]) -> None:
        if self.undo:
            self.node.reopen()

    def view(self, observed: Sequence[str], steps: Sequence[Step]) -> Any:
        return [] if steps else list(observed)

    def report(self, observed: Sequence[str], steps: Sequence[Step]) -> dict[str, Any]:
        return {"drained": True}


@dataclass
class Reopening(Resource[Observed, Step]):
    node: Node
    name = "drain"

    def observe(self) -> Observed:
        return self.node.observe()

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        if observed.slurm and observed.slurm.is_ours:
            return [Step("resume", self.node.name, "resume the node in Slurm")]
        summary = "mark the change as finished" if observed.slurm else "run resume_command"
        return [Step("resume", self.node.name, summary)] if observed.record else []

    def apply(self, step: Step) -> None:
        self.node.reopen()

    def restore(self, observed: Observed) -> None:
        """Nothing: the record is removed last, so after a failure the node is still drained and still on record."""

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        return {"drained": not steps}

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        return {"drained": False}

    def warnings(self, observed: Observed) -> Iterator[str]:
        status = observed.slurm
        if status and status.is_out_of_service and not status.is_ours:
            yield f"{self.node.name} stays out of service for someone else's reason: {status.reason}"


def require_room(node_name: str, drained: Collection[str], max_unavailable: int) -> None:
    """For every scheduler. `drained` holds the other nodes that farfleet has out of service."""
    if len(drained) >= max_unavailable:
        raise Refused(
            f"refusing to drain, because max_unavailable is {max_unavailable} and farfleet has already drained "
            + ", ".join(sorted(drained)),
            where=node_name,
            remedy="Repair and converge those nodes, resume them with farfleet.node.drain, or raise `max_unavailable`.",
        )


def _await_registration(node: Node, slurm: Slurm) -> None:
    """slurmd reads its devices once, at start, and the controller judges them when it registers."""
    earlier, systemd = slurm.status(), Systemd(node.host)
    if not earlier.is_ours:
        return
    # A slurmd that failed on the last run's gres.conf is started again.
    restarts = systemd.present and systemd.show(SLURMD, "ActiveState")["ActiveState"] in ("active", "failed")
    if restarts:
        # Start times are in whole seconds, and the new one has to differ.
        time.sleep(1)
        systemd.restart(SLURMD)
    gpus = _count_gpus(node.host)

    def obstacles() -> list[str]:
        status = slurm.status()
        faults = []
        if "NOT_RESPONDING" in status.flags or (restarts and status.started == earlier.started):
            faults.append("slurmd has not registered")
        if "INVALID_REG" in status.flags:
            faults.append("the controller calls its registration invalid")
        if gpus is not None and status.gpus > gpus:
            faults.append(f"the controller expects Gres={status.gres}, but the node has {gpus} GPU devices")
        return faults

    if remaining := wait_for(obstacles, node.resume_timeout, poll=min(2, node.resume_timeout / 10)):
        raise NotConverged(
            f"after {node.resume_timeout:g} s, {' and '.join(remaining)}; it stays drained",
            where=node.name,
            remedy="Put the line from `farfleet export slurm` in slurm.conf, restart slurmctld, and run again.",
        )


def _count_gpus(host: Host) -> int | None:
    from ...hardware.gpu import nvml  # Slow to import, and a survey's question about the record does not need it.

    try:
        return sum(len(gpu.devices) if gpu.mig_enabled else 1 for gpu in nvml.observe(host).gpus)
    except nvml.NoDriver:
        return None
