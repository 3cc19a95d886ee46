"""The one loop: observe, plan, ask, apply, verify, and restore on failure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .errors import FarfleetError, NotConverged, RebootRequired, from_os_error
from .host import Host
from .steps import Policy, Step

Observed = TypeVar("Observed")
OwnStep = TypeVar("OwnStep", bound=Step)


class Resource(ABC, Generic[Observed, OwnStep]):
    """One thing to converge. It is built with its desired state, and does no work until asked."""

    # Heads this resource's part of a diff.
    name: str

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

    def warnings(self, observed: Observed) -> Sequence[str]:
        return ()

    def guard(self, steps: Sequence[Step]) -> AbstractContextManager[object]:
        """Hold something, such as paused services, around the whole run's steps and any restoring."""
        return nullcontext()


AnyResource = Resource[Any, Any]


@dataclass(frozen=True)
class Planned:
    resource: AnyResource
    observed: Any
    steps: tuple[Step, ...]


def converge(
    resources: Sequence[AnyResource], policy: Policy, *, check_mode: bool, host: Host | None = None
) -> dict[str, Any]:
    """Converge resources in order, all or none, and return a module's result. `host` is the node to lock."""
    if check_mode:
        plans = preview(resources)
        _require_permission(plans, policy)
        return describe(plans)
    with host.lock(policy.lock_timeout) if host else nullcontext():
        plans = preview(resources)
        _require_permission(plans, policy)
        return describe(plans, _apply(plans)) if steps_of(plans) else describe(plans)


def preview(resources: Sequence[AnyResource]) -> list[Planned]:
    plans: list[Planned] = []
    for resource in resources:
        observed = resource.observe()
        plans.append(Planned(resource, observed, tuple(resource.plan(observed, steps_of(plans)))))
    return plans


def steps_of(plans: Sequence[Planned]) -> list[Step]:
    return [step for planned in plans for step in planned.steps]


def describe(plans: Sequence[Planned], verified: Sequence[Planned] | None = None) -> dict[str, Any]:
    """Return the result of `plans`: as they would turn out, or as they were `verified` to have."""
    steps = steps_of(plans)
    result: dict[str, Any] = {"changed": bool(steps), "steps": [step.as_result() for step in steps], "warnings": []}
    for latest in verified or plans:
        result.update(latest.resource.report(latest.observed, latest.steps))
        result["warnings"] += latest.resource.warnings(latest.observed)
    differing = [planned for planned in plans if planned.steps]
    result["diff"] = {
        "before": {each.resource.name: each.resource.view(each.observed, ()) for each in differing},
        "after": {each.resource.name: each.resource.view(each.observed, each.steps) for each in differing},
    }
    return result


def _require_permission(plans: Sequence[Planned], policy: Policy) -> None:
    steps = steps_of(plans)
    try:
        policy.require(steps)
    except FarfleetError as error:
        error.details["steps"] = [step.as_result() for step in steps]
        raise


def _apply(plans: Sequence[Planned]) -> list[Planned]:
    completed: list[Step] = []
    with ExitStack() as guards:
        for planned in plans:
            guards.enter_context(planned.resource.guard(steps_of(plans)))
        try:
            return [_apply_and_verify(planned, completed) for planned in plans]
        except RebootRequired as staged:
            _note_progress(staged, completed)
            raise
        except (FarfleetError, OSError) as cause:
            error = from_os_error(cause) if isinstance(cause, OSError) else cause
            _note_progress(error, completed)
            _note_restoring(error, _restore(plans))
            raise error from cause.__cause__
        except (Exception, KeyboardInterrupt):
            _restore(plans)
            raise


def _apply_and_verify(planned: Planned, completed: list[Step]) -> Planned:
    resource = planned.resource
    for step in planned.steps:
        resource.apply(step)
        completed.append(step)
    if not completed:
        return planned
    observed = resource.observe()
    remaining = resource.plan(observed, ())
    if remaining:
        raise NotConverged(
            "read back, the node still needs to " + "; ".join(step.summary for step in remaining),
            where=remaining[0].target,
            remedy="Check whether another program manages it too.",
        )
    return Planned(resource, observed, ())


def _restore(plans: Sequence[Planned]) -> list[str]:
    """Restore from the first resource that had steps onward: later ones may list what it remakes."""
    first = next(position for position, planned in enumerate(plans) if planned.steps)
    failures = []
    for planned in plans[first:]:
        try:
            planned.resource.restore(planned.observed)
        except (FarfleetError, OSError) as error:
            failures.append(f"{planned.resource.name}: {error}")
    return failures


def _note_progress(error: FarfleetError, completed: Sequence[Step]) -> None:
    # Even a first step that failed may have done half of its work.
    error.details.update(changed=True, completed=[step.as_result() for step in completed])


def _note_restoring(error: FarfleetError, failures: Sequence[str]) -> None:
    outcome = (
        f"Restoring the earlier state failed too ({'; '.join(failures)}); the next run starts from what is there."
        if failures
        else "The earlier state was restored."
    )
    error.details["restored"] = not failures
    error.remedy = f"{error.remedy} {outcome}".strip()
