"""The one loop: observe, plan, ask, apply, verify, and restore on failure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .errors import Failure, FarfleetError, NotConverged, RebootRequired, explained
from .host import Host
from .outcome import Outcome, Preview
from .steps import Policy, Step, before_any_change

Observed = TypeVar("Observed")
OwnStep = TypeVar("OwnStep", bound=Step)


class Resource(ABC, Generic[Observed, OwnStep]):
    """One thing to converge. It is built with its desired state, and does no work until asked."""

    # Heads this resource's part of a diff.
    name: str
    # False where it changes only the controller's own files, which no node's history tells of.
    affects_node = True

    @abstractmethod
    def observe(self) -> Observed:
        """Read the present state, changing nothing."""

    @abstractmethod
    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[OwnStep]:
        """Decide without I/O. `upstream` holds the steps that earlier resources will take first."""

    @abstractmethod
    def apply(self, step: OwnStep) -> None: ...

    @abstractmethod
    def restore(self, observed: Observed) -> None:
        """Bring back what was observed. Also called when this resource took no step, so compare first."""

    @abstractmethod
    def view(self, observed: Observed, steps: Sequence[OwnStep]) -> Any:
        """Return plain data for a diff: the state once `steps`, which may be none, are taken."""

    def report(self, observed: Observed, steps: Sequence[OwnStep]) -> dict[str, Any]:
        """Return the module's values. `steps` are those still to take: none, except in a preview."""
        return {}

    def warnings(self, observed: Observed) -> Iterable[str]:
        return ()

    def unverified(self, observed: Observed) -> Iterable[str]:
        """Say why whatever must use the result may not have it. A run warns of this, and the audit is not clean."""
        return ()

    def refusal(self, observed: Observed, steps: Sequence[Step]) -> Failure | None:
        """Say why the whole run's steps, of which there is at least one, must not be taken whatever is allowed."""
        return None

    def shortfall(self, observed: Observed) -> Failure | None:
        """Say which declared part is out of reach. The rest is converged and kept, and then the run fails with this."""
        return None

    def guard(self, steps: Sequence[Step]) -> AbstractContextManager[object]:
        """Hold something, such as paused services, around the whole run's steps and any restoring."""
        return nullcontext()


AnyResource = Resource[Any, Any]


class Check(Resource[Observed, Step]):
    """A resource that changes nothing. It only warns of something, or refuses the others' steps."""

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[Step]:
        return ()

    def apply(self, step: Step) -> None:
        pass

    def restore(self, observed: Observed) -> None:
        pass

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        return None


class Pending(Resource[bool, Step]):
    """A step that is simply due or not. With no `is_due`, it is due until it has been taken. It is never undone."""

    def __init__(self, step: Step, take: Callable[[], object], is_due: Callable[[], bool] = lambda: True) -> None:
        self.name = step.target
        self._step, self._take, self._is_due, self._taken = step, take, is_due, False

    def observe(self) -> bool:
        return not self._taken and self._is_due()

    def plan(self, observed: bool, upstream: Sequence[Step]) -> Sequence[Step]:
        return [self._step] if observed else []

    def apply(self, step: Step) -> None:
        self._take()
        self._taken = True

    def restore(self, observed: bool) -> None:
        pass

    def view(self, observed: bool, steps: Sequence[Step]) -> Any:
        return {"to_do": [self._step.summary] if observed and not steps else []}


@dataclass(frozen=True)
class Difference:
    """How one resource was found, and the steps that it has yet to take."""

    resource: AnyResource
    observed: Any
    steps: tuple[Step, ...]


@dataclass
class Attempt:
    """A change, and how far it has got."""

    differences: Sequence[Difference]
    completed: list[Step] = field(default_factory=list)
    is_restored: bool = False
    shortfall: Failure | None = None


# Entered before an attempt's first step, and left after its last or its restoring. The history is written from it.
WITNESS: ContextVar[Callable[[Attempt], AbstractContextManager[object]]] = ContextVar("witness", default=nullcontext)


def converge(
    resources: Sequence[AnyResource], policy: Policy, *, check_mode: bool, host: Host | None = None
) -> dict[str, Any]:
    """Converge resources in order, all or none, and return a module's result. `host` is the node to lock."""
    with host.lock(policy.lock_timeout) if host and not check_mode else nullcontext():
        differences = compare(resources)
        steps = steps_of(differences)
        if refusal := _refusal(differences):
            error = before_any_change(refusal).as_error()
            error.details["steps"] = [step.to_json() for step in steps]
            raise error
        policy.require(steps)
        verified = _apply(differences) if steps and not check_mode else differences
        result, shortfall = _outcome(differences, verified).as_result(), _shortfall(verified)
        return {**shortfall.as_error().as_result(), **result} if shortfall else result


def preview(resources: Sequence[AnyResource], policy: Policy) -> Preview:
    """Like check mode, but a refusal is returned beside the steps, so that a report has the whole difference."""
    differences = compare(resources)
    outcome = _outcome(differences, differences)
    refusal = _refusal(differences) or policy.refusal(outcome.steps)
    return Preview(**vars(outcome), refusal=refusal, failure=_shortfall(differences))


def compare(resources: Sequence[AnyResource]) -> list[Difference]:
    differences: list[Difference] = []
    for resource in resources:
        observed = resource.observe()
        differences.append(Difference(resource, observed, tuple(resource.plan(observed, steps_of(differences)))))
    return differences


def steps_of(differences: Sequence[Difference]) -> list[Step]:
    return [step for difference in differences for step in difference.steps]


def _refusal(differences: Sequence[Difference]) -> Failure | None:
    steps = steps_of(differences)
    refusals = (each.resource.refusal(each.observed, steps) for each in differences)
    return next(filter(None, refusals), None) if steps else None


def _shortfall(differences: Sequence[Difference]) -> Failure | None:
    return next(filter(None, (each.resource.shortfall(each.observed) for each in differences)), None)


def _outcome(found: Sequence[Difference], latest: Sequence[Difference]) -> Outcome:
    """`latest` is what was read back after the change or, where none was made, what was `found`."""
    values: dict[str, Any] = {}
    warnings: list[str] = []
    for each in latest:
        values.update(each.resource.report(each.observed, each.steps))
        warnings += each.resource.warnings(each.observed)
    unverified = [reason for each in latest for reason in each.resource.unverified(each.observed)]
    before = {each.resource.name: each.resource.view(each.observed, ()) for each in found if each.steps}
    after = {each.resource.name: each.resource.view(each.observed, each.steps) for each in found if each.steps}
    return Outcome(tuple(steps_of(found)), values, tuple(warnings), before, after, tuple(unverified))


def _apply(differences: Sequence[Difference]) -> list[Difference]:
    attempt = Attempt(differences)
    witness = WITNESS.get() if any(each.resource.affects_node for each in differences) else nullcontext
    with witness(attempt), ExitStack() as guards:
        for difference in differences:
            guards.enter_context(difference.resource.guard(steps_of(differences)))
        try:
            verified = [_apply_and_verify(difference, attempt.completed) for difference in differences]
        except (FarfleetError, OSError) as cause:
            error = explained(cause)
            # Even a first step that failed may have done half of its work.
            error.details.update(changed=True, completed=[step.to_json() for step in attempt.completed])
            if not isinstance(error, RebootRequired):
                _note_restoring(error, _restore(attempt))
            raise error from cause.__cause__
        except (Exception, KeyboardInterrupt):
            _restore(attempt)
            raise
        attempt.shortfall = _shortfall(verified)
        return verified


def _apply_and_verify(difference: Difference, completed: list[Step]) -> Difference:
    resource = difference.resource
    for step in difference.steps:
        resource.apply(step)
        completed.append(step)
    if not completed:
        return difference
    observed = resource.observe()
    remaining = resource.plan(observed, ())
    if remaining:
        raise NotConverged(
            "the change reported success, but the node still needs to " + "; ".join(step.summary for step in remaining),
            where=remaining[0].target,
            remedy="Check whether another program manages it too.",
        )
    return Difference(resource, observed, ())


def _restore(attempt: Attempt) -> list[str]:
    """Restore from the first resource that had steps onward: later ones may list what it remakes."""
    first = next(position for position, difference in enumerate(attempt.differences) if difference.steps)
    failures = []
    for difference in attempt.differences[first:]:
        try:
            difference.resource.restore(difference.observed)
        except (FarfleetError, OSError) as error:
            failures.append(f"{difference.resource.name}: {error}")
    attempt.is_restored = not failures
    return failures


def _note_restoring(error: FarfleetError, failures: Sequence[str]) -> None:
    outcome = (
        f"Restoring the earlier state failed too ({'; '.join(failures)}); the next run starts from what is there."
        if failures
        else "The earlier state was restored."
    )
    error.details["restored"] = not failures
    error.remedy = f"{error.remedy} {outcome}".strip()
