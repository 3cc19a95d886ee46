"""What converging did, or would do, as a value and as a module's result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import Failure
from .steps import Step


@dataclass(frozen=True)
class Outcome:
    steps: tuple[Step, ...] = ()
    # The module's own return values, such as `gpus`.
    values: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # By resource, for those that have steps.
    before: Mapping[str, Any] = field(default_factory=dict)
    after: Mapping[str, Any] = field(default_factory=dict)

    @property
    def diff(self) -> dict[str, Any]:
        return {"before": dict(self.before), "after": dict(self.after)}

    def as_result(self) -> dict[str, Any]:
        steps = [step.to_json() for step in self.steps]
        return {
            "changed": bool(steps),
            "steps": steps,
            "warnings": list(self.warnings),
            **self.values,
            "diff": self.diff,
        }


@dataclass(frozen=True)
class Preview(Outcome):
    """What converging one concern would do, and what would keep it from that."""

    # Why its steps may not run: an opt-in is missing, or work is in the way.
    refusal: Failure | None = None
    # Why its steps could not be worked out.
    failure: Failure | None = None

    def plus(self, other: Preview) -> Preview:
        """Join two parts of one concern, such as its part on the node and its part in the cluster."""
        return Preview(
            self.steps + other.steps,
            {**self.values, **other.values},
            self.warnings + other.warnings,
            {**self.before, **other.before},
            {**self.after, **other.after},
            self.refusal or other.refusal,
            self.failure or other.failure,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "steps": [step.to_json() for step in self.steps],
            "refusal": self.refusal and self.refusal.to_json(),
            "failure": self.failure and self.failure.to_json(),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Preview:
        return cls(
            tuple(map(Step.from_json, fields["steps"])),
            fields["values"],
            tuple(fields["warnings"]),
            fields["before"],
            fields["after"],
            fields["refusal"] and Failure.from_json(fields["refusal"]),
            fields["failure"] and Failure.from_json(fields["failure"]),
        )


def previews_to_json(previews: Mapping[str, Preview]) -> dict[str, Any]:
    return {name: preview.to_json() for name, preview in previews.items()}


def previews_from_json(fields: Mapping[str, Any]) -> dict[str, Preview]:
    return {name: Preview.from_json(preview) for name, preview in fields.items()}
