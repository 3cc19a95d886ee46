"""The pull module's side on the controller."""

from __future__ import annotations

from ..plugin_utils.concerns import CONCERNS
from ._base import ConcernAction


class ActionModule(ConcernAction):
    concern = CONCERNS["pull"]
