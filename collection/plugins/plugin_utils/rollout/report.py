"""What site.yml prints: its plan before the first change, and its report at the end."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...module_utils.core.errors import Failure, FarfleetError, Relayed
from ..summary.nodes import Line, NodeSummary
from ..summary.text import summary_text
from ..summary.wording import counted, host_list
from .rollout import Rollout
from .turns import Turn, TurnState

GO_ON = (
    "Nothing was changed. Follow the advice above and run again. To go on without a node, leave it out with --limit,"
    " mark it with `farfleet_under_repair`, or set `farfleet_on_fault: skip`, which skips nodes that are sick or busy."
)
CORRECT_IT = "Nothing was changed. Correct the declaration and run again."
PARTLY_CHANGED = Line("note", "Its change had begun, and the totals leave that out. `farfleet audit` shows its state.")


def plan_text(rollout: Rollout, left_out: Collection[str], plan_files: Collection[str], *, verbose: bool) -> str:
    """`left_out` are the declared concerns that the run's tags do not select."""
    closing = [f"The plan {path} is to be written." for path in plan_files]
    if left_out:
        closing.append(f"Left out by the tags: {', '.join(left_out)}.")
    if waves := rollout.order.waves:
        most = max(map(len, waves))
        first = f"{counted(len(rollout.order.parallel), 'node')} at once, then " if rollout.order.parallel else ""
        closing.append(
            f"Order: {first}{counted(len(waves), 'wave')} of up to {counted(most, 'node')}, idle nodes first."
        )
    if rollout.stops:
        is_invalid = any(each.blames_declaration for own in rollout.problems.values() for each in own)
        closing.append(CORRECT_IT if is_invalid else GO_ON)
    return summary_text("Plan for ", rollout.nodes, closing, verbose=verbose)


@dataclass(frozen=True)
class Report:
    rollout: Rollout
    turns: Mapping[str, Turn]
    # The hosts that still answer.
    answering: Collection[str]
    check_mode: bool

    @property
    def failures(self) -> dict[str, Failure]:
        """The hosts that make the run exit with an error."""
        found = {host: as_one_failure(problems) for host, problems in self.rollout.problems.items()}
        for host, turn in self.turns.items():
            if turn.failure or turn.has_failed:
                found[host] = turn.failure or FarfleetError("its change was cut short", remedy="Run again.").failure
        return found if self.rollout.stops else {host: _of_one_node(failure) for host, failure in found.items()}

    @property
    def failing(self) -> list[str]:
        """The hosts of the last play. One that does not fail lets the user's own later plays go on without the rest."""
        failures = self.failures
        stops = self.rollout.stops or self._stopped_by
        others = [] if stops or not failures else [host for host in self.answering if host not in failures]
        return [*failures, *others[:1]]

    def text(self) -> str:
        """The reasons are left out: Ansible prints each right after this, as that host's failure."""
        nodes = [self._ended(node) for node in self.rollout.nodes]
        title = "Check mode, so nothing was changed on " if self.check_mode else "Result for "
        return summary_text(title, nodes, list(self._closing()), verbose=False, totals_only=True)

    @cached_property
    def _stopped_by(self) -> list[str]:
        return [host for host, turn in self.turns.items() if turn.has_failed]

    def _ended(self, node: NodeSummary) -> NodeSummary:
        if node.host in self.rollout.lost:
            return node.untouched(node.state)
        turn = self.turns.get(node.host)
        ended = self._after_turn(node, turn)
        if node.host not in self.answering:
            return replace(ended, state=f"{ended.state}, and no longer answering")
        has_batch_failed = turn and turn.state is TurnState.DONE and turn.failure
        return replace(ended, state=f"{ended.state}, but its batch failed") if has_batch_failed else ended

    def _after_turn(self, node: NodeSummary, turn: Turn | None) -> NodeSummary:
        notes = [note for note in node.notes if note.label in ("reason", "degraded")]
        if turn is None:
            states = {"to change": "left as it was", "to skip": "skipped"}
            return node.untouched(states.get(node.state, node.state), notes)
        notes += [Line("unverified", reason) for reason in turn.unverified]
        if turn.state is TurnState.SKIPPED:
            return node.untouched("skipped", notes)
        if turn.has_failed:
            return node.untouched("failed", [*notes, PARTLY_CHANGED] if turn.has_changed else notes)
        # Starting its batch may be all of a node's change.
        starts_batch = node.state == "to change" and node.host in self.rollout.order.batches
        if turn.has_changed or (starts_batch and not self._stopped_by):
            return replace(node, state="would change" if self.check_mode else "changed", notes=tuple(notes))
        return node.untouched("left as it was" if starts_batch else "unchanged", notes)

    def _closing(self) -> Iterator[str]:
        if failed := self._stopped_by:
            yield (
                f"The run stopped, because the change failed on {host_list(failed)}."
                " Follow the error below and run again."
            )
            if batches := self.rollout.order.batches:
                yield f"No batch was started or waited for on {host_list(batches)}."
        elif self.rollout.stops:
            yield "Nothing was changed."
        elif self.rollout.problems or any(turn.state is TurnState.SKIPPED for turn in self.turns.values()):
            yield "Run again once the skipped nodes are repaired or idle."


def _of_one_node(failure: Failure) -> Failure:
    """A refusal ends by saying that nothing was changed, which is true only of the step that was refused."""
    return replace(failure, cause=failure.cause.replace(" Nothing was changed.", ""))


def as_one_failure(problems: Sequence[Failure]) -> Failure:
    return replace(Relayed(*problems, kind=problems[0].kind).failure, is_node_fault=problems[0].is_node_fault)
