"""What planning every pool came to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils.concerns.reconcile.plans.share import PoolPlan, Share
from ...module_utils.core.errors import Failure
from ...module_utils.core.steps import Step


@dataclass(frozen=True)
class PoolNews:
    """What a host has to learn from its pool. One field is set, or none where its stored share still holds."""

    share: Share | None = None
    # The pool's tasks must be measured before it can be planned.
    profiling: Step | None = None
    failure: Failure | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value.to_json() for name, value in vars(self).items() if value}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> PoolNews:
        return cls(
            Share.from_json(fields["share"]) if "share" in fields else None,
            Step.from_json(fields["profiling"]) if "profiling" in fields else None,
            Failure.from_json(fields["failure"]) if "failure" in fields else None,
        )


@dataclass(frozen=True)
class PlannedPools:
    # By host, where there is any.
    news: Mapping[str, PoolNews] = field(default_factory=dict)
    # The text that each outdated plan file should have, by path.
    files: Mapping[str, str] = field(default_factory=dict)
    # By pool, for `farfleet plan -i`. None where a plan still holds, but some hosts' shares were not seen.
    plans: Mapping[str, PoolPlan | None] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence[PlannedPools]) -> PlannedPools:
        return cls(
            {host: news for part in parts for host, news in part.news.items()},
            {path: text for part in parts for path, text in part.files.items()},
            {name: plan for part in parts for name, plan in part.plans.items()},
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "news": {host: news.to_json() for host, news in self.news.items()},
            "files": dict(self.files),
            "plans": {name: plan and plan.to_json() for name, plan in self.plans.items()},
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> PlannedPools:
        return cls(
            {host: PoolNews.from_json(news) for host, news in fields["news"].items()},
            fields["files"],
            {name: plan and PoolPlan.from_json(plan) for name, plan in fields["plans"].items()},
        )
