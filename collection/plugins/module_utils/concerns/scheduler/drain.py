"""Drains and resumes this node, through Slurm or the operator's own commands.

Closing the node and waiting for it to empty are separate requests, because nodes are closed one at a time.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.converge import Resource, converge
from ...core.errors import FarfleetError, Refused
from ...core.host import Host
from ...core.request import Request
from ...core.steps import OptIn, Step
from ...core.store import StateFile
from ...core.waiting import wait_for
from ...system.slurm import SlurmStatus
from .registration import DevicesAtDrain, await_registration
from .slurm import Slurm, is_marked, is_ours

# Written before a drain and removed after its end, so that the next survey finds an interrupted change.
RECORD = StateFile("drain")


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

    def await_registration(self) -> Sequence[str]:
        if self.slurm is None or self.host.read_only:
            return ()
        return await_registration(self.slurm, DevicesAtDrain.parse(RECORD.load(self.host)), self.resume_timeout)

    def reopen(self) -> None:
        if self.slurm is None:
            self.run("resume_command", self.resume_command, self.resume_timeout)
        else:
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
        # Slurm is asked only where the answer matters, so that a run over a whole fleet does not load it.
        drains = any(OptIn.DRAIN in step.needs for each in request.previews.values() for step in each.steps)
        return {"record": RECORD.load(host), "jobs": node.slurm.jobs() if node.slurm and drains else []}
    if stage == "work":
        return {"has_jobs": Slurm(host, node.name).has_jobs_by_node()}
    resource: Resource[Any, Step]
    if stage == "close":
        resource = Closing(node, options["baseline"], options["disregarded"])
    elif stage == "empty":
        resource = Emptying(node, options["undo"])
    else:
        resource = Reopening(node, node.await_registration())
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
        elif observed.slurm and is_marked(observed.slurm) != is_ours(observed.slurm):
            steps.append(Step("mark", self.node.name, "note in the node's comment whether the drain is farfleet's"))
        return steps

    def apply(self, step: Step) -> None:
        host, slurm = self.node.host, self.node.slurm
        if step.action == "record":
            devices = DevicesAtDrain.read(host, slurm.status()).as_record() if slurm else {}
            RECORD.save(host, {**devices, **RECORD.load(host), "baseline": self.baseline})
        elif slurm and step.action == "mark":
            slurm.correct_mark()
        elif slurm:
            slurm.drain()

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
        else:  # The wait may have been long, and someone else may have drained the node meanwhile.
            node.slurm.correct_mark()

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
    not_in_effect: Sequence[str]
    name = "drain"

    def observe(self) -> Observed:
        return self.node.observe()

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        if observed.slurm and is_ours(observed.slurm):
            return [Step("resume", self.node.name, "resume the node in Slurm")]
        summary = "mark the change as finished" if observed.slurm else "run resume_command"
        is_unfinished = observed.record or (observed.slurm and is_marked(observed.slurm))
        return [Step("resume", self.node.name, summary)] if is_unfinished else []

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
        if status and status.is_out_of_service and not is_ours(status):
            yield (
                f"{self.node.name} stays out of service for someone else's reason: {status.reason}."
                " If its devices have changed, restart slurmd before you resume it."
            )

    def unverified(self, observed: Observed) -> Sequence[str]:
        return self.not_in_effect


def require_room(node_name: str, drained: Collection[str], max_unavailable: int) -> None:
    """For every scheduler. `drained` holds the other nodes that farfleet has out of service."""
    if len(drained) >= max_unavailable:
        raise Refused(
            f"refusing to drain, because max_unavailable is {max_unavailable} and farfleet has already drained "
            + ", ".join(sorted(drained)),
            where=node_name,
            remedy="Repair and converge those nodes, resume them with farfleet.node.drain, or raise `max_unavailable`.",
        )
