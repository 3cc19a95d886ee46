"""Reserves a pool's hosts before new tasks are given out. See module_utils/concerns/reconcile/reservation.py."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...module_utils.concerns.reconcile.member_answer import ReservationRequest
from ...module_utils.core.errors import Locked, NotConverged, Refused, failure_in
from ...module_utils.core.request import Request
from ..ansible_adapter import peers
from .base import FarfleetAction, Result

QUESTION = "reservations"
SILENT = NotConverged("it no longer answers", remedy="Run again.").as_result()


def reserve(action: FarfleetAction, requests: Mapping[str, ReservationRequest]) -> None:
    """`requests` are by host, and each of those must be in the action's play."""

    def ask(hosts: Sequence[str]) -> Mapping[str, Result]:
        return peers.ask(action, hosts, {QUESTION: {host: requests[host].to_json() for host in hosts}})

    if not action.check_mode:
        reserve_through(ask, requests)


def reserve_through(
    ask: Callable[[Sequence[str]], Mapping[str, Any]], requests: Mapping[str, ReservationRequest]
) -> None:
    """Each workload's first host is asked alone, so that of two runs that start together, one goes on."""
    first = {requests[host].workload: host for host in sorted(requests, reverse=True)}.values()
    for hosts in (sorted(first), sorted(requests.keys() - first)):
        results = ask(hosts)
        for host in hosts:
            failure = failure_in(results.get(host, SILENT))
            # A host's own fault, such as a full disk, stops no other, unless another run has reserved it.
            if failure and (failure.kind in (Refused.kind, Locked.kind) or requests[host].onto.reservation):
                error = failure.on(host).as_error()
                error.remedy += " No task was handed over."
                raise error


def reply_if_asked(action: FarfleetAction) -> Result | None:
    asked = (peers.question(action) or {}).get(QUESTION)
    return asked and peers.reply(action, action.ask_node(Request("reservation", asked[action.host_name])))
