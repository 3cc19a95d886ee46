"""Follows, resumes, cancels or retries a node's batches."""

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils import schemas
from ..plugin_utils.documents import Document
from . import _batch
from ._base import FarfleetAction


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        options = self.arguments()
        schemas.require_valid("batch", Document(options, "options"))
        policy = {key: options[key] for key in ("lock_timeout",) if key in options}
        if options.get("action") != "wait":
            return self.ask_node("batch", options, policy)
        result = _batch.wait(self, options.get("name"), policy)
        for batch in result.get("batches", ()):
            for problem in batch["problems"]:
                Display().warning(f"{self.host_name}: {problem}")
            result |= _batch.verdict(batch)
        return result
