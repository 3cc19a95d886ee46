"""A resource for a step that is simply due or not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....core.converge import Resource
from ....core.steps import Step


class Pending(Resource[bool, Step]):
    """With no `is_due`, the step is due until it has been taken. It is never undone."""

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
