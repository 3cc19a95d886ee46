"""Converges a node's container runtime."""

from ..plugin_utils.concerns import CONCERNS
from ._base import ConcernAction


class ActionModule(ConcernAction):
    concern = CONCERNS["runtime"]
