"""Reads the history of each of an inventory's nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import CHECK_LOGIN, error_of_task
from ansible_collections.farfleet.node.plugins.module_utils.history.entries import Entry
from ansible_collections.farfleet.node.plugins.module_utils.history.events import Event

from .ansible_runs import run_module
from .options import AnsibleOptions


@dataclass(frozen=True)
class NodeHistory:
    # Oldest first.
    events: tuple[Event, ...]
    # How many older events were not asked for.
    earlier: int
    damaged_lines: tuple[int, ...]

    @classmethod
    def of(cls, answer: Mapping[str, Any]) -> NodeHistory:
        events = tuple(Event(tuple(map(Entry.parse, entries))) for entries in answer["events"])
        return cls(events, answer["earlier"], tuple(answer["damaged_lines"]))


@dataclass(frozen=True)
class FleetHistory:
    # Both by host.
    nodes: Mapping[str, NodeHistory]
    errors: Mapping[str, str]


def read_history(ansible: AnsibleOptions, last: int) -> FleetHistory:
    """`last` is the most events to read of each node, or 0 for all."""
    answers = sorted(run_module("history", {"last": last}, ansible).items())
    return FleetHistory(
        {host: NodeHistory.of(each.result) for host, each in answers if each.status == "ok"},
        {
            host: f"it does not answer ({each.message}). {CHECK_LOGIN}"
            if each.status == "unreachable"
            else str(error_of_task(each.result))
            for host, each in answers
            if each.status != "ok"
        },
    )
