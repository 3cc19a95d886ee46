"""What the action plugins share: options in, a request to the node's agent, errors out."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from ansible import context as run_context
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils import bundle
from ..module_utils.errors import FarfleetError, InvalidInput, from_os_error
from ..plugin_utils.concerns import Concern, Context, policy_options
from ..plugin_utils.documents import Document
from ..plugin_utils.lookup import find_in, project_folders


class FarfleetAction(ActionBase):
    _supports_check_mode = True

    def act(self) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        try:
            return self.act()
        except FarfleetError as error:
            return error.as_result()
        except OSError as error:
            return from_os_error(error).as_result()
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def host_name(self) -> str:
        return str(self.variables["inventory_hostname"])

    def arguments(self) -> dict[str, Any]:
        """Return the task's options as plain data. An empty one counts as not given."""
        return {key: value for key, value in plain(self._task.args).items() if value is not None}

    def options(self) -> dict[str, Any]:
        """Return the task's options laid over its `declaration`."""
        given = self.arguments()
        declared = given.pop("declaration", {})
        if not isinstance(declared, dict):
            raise InvalidInput(f"{declared!r:.80} is not a mapping", where="declaration", remedy="Correct it.")
        if isinstance(declared.get("allow"), list) and isinstance(given.get("allow"), list):
            given["allow"] = declared["allow"] + given["allow"]
        return declared | given

    def context(self, concern: Concern) -> Context:
        locate = Document(None, concern.variable).locate
        return Context(self.host_name, self.variable, self.find_file, locate)

    def variable(self, name: str) -> Any:
        return plain(self._templar.template(self.variables[name])) if name in self.variables else None

    def find_file(self, name: str) -> Path:
        try:
            return Path(self._find_needle("files", name))
        except AnsibleError:
            return find_in(self.project_folders(), name)

    def project_folders(self) -> list[Path]:
        """Return where the user's files may be. Ansible looks beside a playbook, but ours are in the collection."""
        playbooks = [Path(argument) for argument in run_context.CLIARGS.get("args") or ()]
        inventory = self.variables.get("inventory_dir")
        return project_folders(Path(inventory) if inventory else None, playbooks)

    def ask_node(
        self, name: str, options: Mapping[str, Any], policy: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Have the agent handle a request, sending the agent along only if the node lacks it."""
        request = {"name": name, "options": options, "policy": policy or {}, "digest": bundle.digest()}
        result = self._send(request)
        if result.get("agent_missing"):
            result = {**result, **self._send({**request, "archive": _agent_archive()})}
            del result["agent_missing"]
        result.pop("invocation", None)
        return result

    def _send(self, request: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {"request": json.dumps(request)}
        return dict(self._execute_module("farfleet.node.agent", arguments, task_vars=self.variables))


class ConcernAction(FarfleetAction):
    """Converges one concern on the node."""

    concern: ClassVar[Concern]

    def act(self) -> dict[str, Any]:
        options, context = self.options(), self.context(self.concern)
        node_options = self.concern.node_options(options, context)
        return self.ask_node(str(self.concern.node_module), node_options, policy_options(context, options))


def plain(value: Any) -> Any:
    """Strip Ansible's lazy containers and tagged strings, decrypting vaulted values."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))


def _agent_archive() -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in bundle.files().items():
            zipped.writestr(name, content)
    return base64.b64encode(archive.getvalue()).decode()
