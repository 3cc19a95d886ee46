"""What the action plugins share: options in, a request to the node's agent, errors out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from ...module_utils.core.errors import FarfleetError, InvalidInput, explained
from ...module_utils.core.request import Request
from ...module_utils.core.steps import Policy
from ...module_utils.history.entries import Entry
from ...module_utils.history.recording import Recorder
from ...module_utils.history.requests import HISTORY
from ...module_utils.registry import CONCERNS
from ...module_utils.transport.survey import SURVEY
from ..ansible_adapter.action import AnsibleAction, playbook_paths
from ..ansible_adapter.conversion import converted, converted_variable
from ..concerns.declarations import options_for_node
from ..inputs.context import Context, find_in, project_folders
from ..inputs.documents import Document
from ..inputs.hardware import declared_hardware
from ..inputs.schemas import shown
from ..inputs.variables import driver_root
from ..rollout.node_change import NodeChange
from .history import deliver
from .origins import origin_of
from .visits import visit

Result = dict[str, Any]
# The requests that change nothing, and so need not say who asks.
READING = (SURVEY, HISTORY, "node_info", "derived_labels", "pool_member")
# These work on any hardware, so a fault in `farfleet_hardware` does not stop them.
ANY_HARDWARE = (HISTORY, "node_info", "batch", "scheduler")

# Imported here, it is loaded once, not by each fork. If it is missing, the task that needs it says so.
with suppress(ImportError):
    import_module("jsonschema")


class FarfleetAction(AnsibleAction):
    def act(self) -> Result:
        raise NotImplementedError

    def result(self) -> Result:
        entries: list[Entry] = []
        # For what this task changes from the controller. The agent records what it changes itself.
        self.history = Recorder(lambda: origin_of(self), "cluster", entries.append)
        try:
            with self.history.watching():
                result = self.act()
        except (FarfleetError, OSError, ModuleNotFoundError) as error:
            result = explained(error).as_result()
        deliver(self, entries)
        return result

    def variable(self, name: str) -> Any:
        return converted_variable(name, self.templated(name))

    def context(self, concern: str) -> Context:
        return Context(self.host_name, self.variable, self.find_file, Document(None, CONCERNS[concern].variable).locate)

    def find_file(self, name: str) -> Path:
        return self.file_beside_task(name) or find_in(self.project_folders(), name)

    def project_folders(self) -> list[Path]:
        """Return where the user's files may be. Ansible looks beside a playbook, but ours are in the collection."""
        inventory = self.variables.get("inventory_dir")
        return project_folders(Path(inventory) if inventory else None, playbook_paths())

    def hosts_in(self, variable: str) -> list[str]:
        """Return one of Ansible's lists of hosts, such as `ansible_play_hosts`."""
        return [str(host) for host in self.variables[variable]]

    def ask_node(self, request: Request) -> Result:
        if request.name not in ANY_HARDWARE:
            request = replace(request, hardware=declared_hardware(self.variable))
        origin = None if self.check_mode or request.name in READING else origin_of(self)
        return visit(self, replace(request, driver_root=driver_root(self.variable), origin=origin))


class ConcernAction(FarfleetAction):
    """Converges one concern on the node."""

    concern: ClassVar[str]

    def act(self) -> Result:
        return self.ask_node(self.request(self.options()))

    def options(self) -> dict[str, Any]:
        """Return the task's options laid over its `declaration`."""
        given = self.arguments()
        declared = converted(self.concern, given.pop("declaration", {}))
        if not isinstance(declared, dict):
            raise InvalidInput(
                f"{shown(declared)} is not a mapping",
                where="declaration",
                remedy="Give the module's options as `key: value` lines.",
            )
        given = converted(self.concern, given)
        if isinstance(declared.get("allow"), list) and isinstance(given.get("allow"), list):
            given["allow"] = declared["allow"] + given["allow"]
        return {**declared, **given}

    def request(self, options: Mapping[str, Any]) -> Request:
        for_node = options_for_node(self.concern, options, self.context(self.concern))
        if "moves" in for_node and not self._sees_whole_declaration():
            del for_node["moves"]
        return Request(self.concern, for_node, self.policy(options))

    def _sees_whole_declaration(self) -> bool:
        """A variable that is given to one role says nothing of what the play's other roles are given."""
        if "farfleet_survey" in self.variables:
            return True
        hostvars = self.variables["hostvars"]
        return self.host_name in hostvars and CONCERNS[self.concern].variable in hostvars[self.host_name]

    def policy(self, options: Mapping[str, Any]) -> Policy:
        policy = self.context(self.concern).policy(options)
        # `site.yml --check` only shows the drain, so the work that it would take away is still there.
        change = self.variables.get("ansible_check_mode") and self.templated("farfleet_change")
        return replace(policy, drain_follows=True) if change and NodeChange.from_json(change).drains else policy
