"""The request that previews several concerns in one visit, and its answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.outcome import Preview, previews_from_json, previews_to_json
from ..core.request import Request

SURVEY = "survey"


@dataclass(frozen=True)
class SurveyRequest:
    requests: Sequence[Request]
    # Also describe the GPUs as they are. A preview has them as they would be.
    with_gpus: bool = False

    def as_request(self) -> Request:
        return Request(SURVEY, {"requests": [each.to_json() for each in self.requests], "with_gpus": self.with_gpus})

    @classmethod
    def from_request(cls, request: Request) -> SurveyRequest:
        return cls(list(map(Request.from_json, request.options["requests"])), request.options["with_gpus"])


@dataclass(frozen=True)
class SurveyAnswer:
    # By request.
    previews: Mapping[str, Preview] = field(default_factory=dict)
    # As `node_info` returns them.
    gpus: Sequence[Mapping[str, Any]] = ()

    @property
    def is_converged(self) -> bool:
        return not any(each.steps or each.failure or each.values.get("changed") for each in self.previews.values())

    def to_json(self) -> dict[str, Any]:
        return {"previews": previews_to_json(self.previews), "gpus": self.gpus}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> SurveyAnswer:
        return cls(previews_from_json(fields["previews"]), fields["gpus"])
