"""What `cancel` and `retry` must know of all hosts before they change any."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils.concerns.reconcile.runner import patterns
from ...module_utils.concerns.reconcile.runner.report import DAMAGED, FINISHED, BatchReport
from ...module_utils.concerns.reconcile.runner.retrying import under_way
from ...module_utils.concerns.reconcile.runner.specs import is_by_hand
from ...module_utils.core.errors import FarfleetError, InvalidInput
from ...module_utils.core.json_value import JsonValue


@dataclass(frozen=True)
class Finding(JsonValue):
    """One host's answer about the words in `tasks`."""

    # The words that are a task's name, and those that mean any task at all.
    literal: tuple[str, ...]
    matching: tuple[str, ...]
    unfinished_workloads: tuple[str, ...]

    @classmethod
    def of(cls, words: Sequence[str], batches: Sequence[BatchReport]) -> Finding:
        names = {task.name for batch in batches for task in batch.tasks}
        unfinished = (each for each in batches if each.state not in (FINISHED, DAMAGED) and not each.profiling)
        return cls(
            tuple(word for word in words if word in names),
            tuple(word for word in words if word in names or patterns.meant([word], names)),
            tuple(each.workload for each in unfinished if not is_by_hand(each.workload)),
        )


def literal(findings: Mapping[str, Finding]) -> list[str]:
    return sorted({word for each in findings.values() for word in each.literal})


def unmatched(words: Sequence[str], findings: Mapping[str, Finding]) -> list[str]:
    matching = {word for each in findings.values() for word in each.matching}
    return [word for word in words if word not in matching]


def faults(words: Sequence[str], findings: Mapping[str, Finding], *, again: bool) -> Iterator[FarfleetError]:
    """A plain name that no host has is no fault here, because a play may cover only part of a pool."""
    for word in filter(patterns.is_pattern, unmatched(words, findings)):
        yield InvalidInput(f"no task matches {word!r}", remedy="See `farfleet status`. Nothing was changed.")
    for host, each in findings.items() if again else ():
        for workload in each.unfinished_workloads:
            failure = under_way(workload).failure
            yield (failure.on(host) if host else failure).as_error()
