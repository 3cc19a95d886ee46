from ..plugin_utils.actions.base import ConcernAction


class ActionModule(ConcernAction):
    concern = "pull"
