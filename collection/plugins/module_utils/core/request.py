"""What the controller asks of a node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .outcome import Preview, previews_from_json, previews_to_json
from .steps import Policy


@dataclass(frozen=True)
class Request:
    # A concern to converge, or one of the agent's other requests.
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    # By concern, what the earlier ones would do. A preview builds on that, since they have not changed the node.
    previews: Mapping[str, Preview] = field(default_factory=dict)

    def previewed(self, concern: str) -> Mapping[str, Any]:
        """Return the values that an earlier concern would return; none if it was not previewed."""
        return self.previews[concern].values if concern in self.previews else {}

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "policy": self.policy.to_json(), "previews": previews_to_json(self.previews)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Request:
        policy, previews = Policy.parse(fields["policy"]), previews_from_json(fields["previews"])
        return cls(fields["name"], fields["options"], policy, previews)
