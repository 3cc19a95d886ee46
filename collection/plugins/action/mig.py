"""Converges MIG on a node, through a reboot if that is needed and allowed."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.concerns import CONCERNS
from ..plugin_utils.declarations import mig  # noqa: F401 (loaded once a run here, not once a host)
from ._base import ConcernAction
from ._reboot import resume_after_reboot


class ActionModule(ConcernAction):
    concern = CONCERNS["mig"]

    def act(self) -> dict[str, Any]:
        return resume_after_reboot(self, super().act)
