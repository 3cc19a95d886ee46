"""Keeps two runs that overlap from giving one task to two hosts.

A share is handed over only onto the state that it was planned for. That is not enough for a pool, where each run could
reach another host first. So a run with new tasks reserves every host before it hands any of them over, and a later
reservation voids an earlier one. Nothing waits for a reservation, so one that a killed run left behind does no harm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...core.converge import Check
from ...core.errors import Failure, Refused
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Step
from . import stored_shares
from .member_answer import Reservation, ReservationRequest
from .plans.share import Surveyed
from .runner.batch import Batch

SHAPE = {"id": str, "elsewhere": {str: [str]}}
HANDING_OVER = ("store_plan", "queue_tasks")


def load(batch: Batch) -> Reservation:
    """A damaged one counts as none, and the next run with new tasks replaces it."""
    stored = batch.file("reservation").load_if_sound(batch.store, SHAPE)
    return Reservation(stored["id"], stored["elsewhere"]) if stored else Reservation()


def answer(request: Request, host: Host) -> dict[str, Any]:
    asked = ReservationRequest.from_json(request.options)
    batch = Batch(host, asked.workload)
    with host.lock(request.policy.lock_timeout):
        if not asked.onto.still_holds(_state(batch)):
            raise _overtaken(batch)
        batch.file("reservation").save(batch.store, Reservation(asked.onto.own, asked.elsewhere)._asdict())
    return {"changed": True}


@dataclass
class AsSurveyed(Check[Surveyed]):
    """Refuses a share that another run has overtaken. Starting the batch that is there is always right."""

    batch: Batch
    onto: Surveyed
    name = "other runs"

    def observe(self) -> Surveyed:
        return _state(self.batch)

    def refusal(self, observed: Surveyed, steps: Sequence[Step]) -> Failure | None:
        is_safe = self.onto.still_holds(observed) or all(step.action == "start_batch" for step in steps)
        return None if is_safe else _overtaken(self.batch).failure

    @contextmanager
    def guard(self, steps: Sequence[Step]) -> Iterator[None]:
        """Once the share is stored, it says all that the reservation did."""
        yield
        if any(step.action in HANDING_OVER for step in steps) and load(self.batch).id == self.onto.own:
            self.batch.store.remove(self.batch.file("reservation").path)


def _state(batch: Batch) -> Surveyed:
    batch.refresh()
    return Surveyed.of(batch.journal_id, stored_shares.of_workload(batch.host, batch.workload), load(batch).id)


def _overtaken(batch: Batch) -> Refused:
    return Refused(
        "another run has changed it, or is about to, since this run made its plan",
        where=f"workload {batch.workload}",
        remedy="Run again, to plan from what the nodes hold now.",
    )
