"""What farfleet needs of Ansible's task, connection and templating, under names of its own."""

import contextvars
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from .bytecode import import_libraries_from_bytecode
from .releases import is_omitted, shebang_of, untested_release_warning

READABLE_CALLBACKS = ("default", "yaml", "debug")

# Every action imports this file early, before most of the libraries.
import_libraries_from_bytecode()


def run_folder() -> Path:
    """Return the private folder that this run's forks share. Ansible removes it at the end."""
    return Path(constants.DEFAULT_LOCAL_TMP)  # type: ignore[attr-defined]


def playbook_paths() -> list[Path]:
    return [Path(argument) for argument in context.CLIARGS.get("args") or ()]


def as_json(value: Any) -> str:
    """Since 2.19, a module's result holds its warnings and its failure as objects."""
    return json.dumps(value, default=lambda summary: summary.event.msg)


def warn(message: str) -> None:
    Display().warning(message)
    show_warnings([message])


def show_warnings(messages: Iterable[str]) -> None:
    """Print them now, because `display_ok_hosts = false` hides the warnings in a result that changed nothing.

    Ansible prints each text only once. Since 2.19 it holds a task's warnings back, except in an empty context.
    """
    for message in messages:
        contextvars.Context().run(Display().warning, message)


def show(text: str) -> None:
    """Print text for the operator. Another callback's output may be read by a program, so there it goes to stderr."""
    callback = constants.DEFAULT_STDOUT_CALLBACK.rpartition(".")[2]  # type: ignore[attr-defined]
    Display().display(f"\n{text}", stderr=callback not in READABLE_CALLBACKS)


def is_verbose() -> bool:
    return bool(Display().verbosity)


def plain(value: Any, kept: object = None) -> Any:
    """Strip Ansible's lazy containers and tagged strings, decrypt vaulted values, and drop what `omit` left.

    `kept` is a marker of the caller's, which stays as it is.
    """
    if isinstance(value, Mapping):
        return {plain(key): plain(item, kept) for key, item in value.items() if not is_omitted(item)}
    if isinstance(value, list | tuple):
        return [plain(item, kept) for item in value if not is_omitted(item)]
    if value is None or value is kept or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return None if is_omitted(value) else "".join(str(value))


class AnsibleAction(ActionBase):
    _supports_check_mode = True

    def result(self) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        if warning := untested_release_warning():
            warn(warning)  # Ansible shows the same warning only once in a run.
        try:
            return self.result()
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def host_name(self) -> str:
        return str(self.variables["inventory_hostname"])

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    @property
    def is_delegated(self) -> bool:
        return self._task.delegate_to not in (None, self.host_name)

    @property
    def run_once(self) -> bool:
        return bool(self._task.run_once)

    @property
    def task_id(self) -> str:
        """The same for every host that runs this task."""
        return str(self._task._uuid)

    @property
    def tags(self) -> set[str]:
        """The task's tags, with those of its play and of whatever imports that."""
        return set(plain(self._task.tags))

    @property
    def hosts_at_once(self) -> int:
        return int(self._task.throttle or context.CLIARGS.get("forks") or 1)

    @property
    def remote_user(self) -> str | None:
        user: str | None = plain(self._play_context.remote_user)
        return user

    @property
    def runs_on_node(self) -> bool:
        return bool(self._connection.transport.rpartition(".")[2] == "local")

    def arguments(self) -> dict[str, Any]:
        """Return the task's options as plain data. An empty one counts as not given."""
        return {key: value for key, value in plain(self._task.args).items() if value is not None}

    def templated(self, name: str) -> Any:
        """Return a variable of this host as plain data; None if it is unset."""
        return plain(self._templar.template(self.variables[name])) if name in self.variables else None

    def templated_for(self, host: str, name: str) -> Any:
        """Return another host's variable as that host's tasks see it. `hostvars` leaves out the play's variables."""
        manager = self._task.get_variable_manager()
        variables = manager.get_vars(self._task.get_play(), manager._inventory.get_host(host), self._task)
        templar = self._templar.copy_with_new_env(available_variables=variables)
        return plain(templar.template(variables[name])) if name in variables else None

    def registered(self, name: str, host: str | None = None) -> Any:
        """Return the result of an earlier task, on this host or another. It is data, so it is not templated."""
        return plain((self.variables["hostvars"].raw_get(host) if host else self.variables)[name])

    def loop_variables(self) -> dict[str, Any]:
        names = (self.variables.get(key) for key in ("ansible_loop_var", "ansible_index_var"))
        return {str(name): plain(self.variables[name]) for name in names if name}

    def task_environment(self) -> dict[str, Any]:
        environment: dict[str, Any] = {}
        self._compute_environment_string(environment)
        return environment

    def file_beside_task(self, name: str) -> Path | None:
        """Look in the role's and the playbook's folders, as `copy` does."""
        try:
            return Path(self._find_needle("files", name))
        except AnsibleError:
            return None

    def node_python(self, module: str) -> str:
        """Return the command that runs a module on this host, which Ansible may first have to discover."""
        # Mitogen replaces this method with one that refuses.
        return shebang_of(ActionBase._configure_module(self, module, {}, self.variables)).removeprefix("#!")

    def run_module(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # A local connection would pass this on, and Python would then read the module a byte at a time.
        os.environ.pop("PYTHONUNBUFFERED", None)
        # For a module that is a plain script, Mitogen reads this variable, and neither discovers nor reads ansible.cfg.
        variables = {**self.variables, "ansible_python_interpreter": self.node_python(name)}
        return dict(self._execute_module(name, dict(arguments), task_vars=variables))

    def show_if_verbose(self, text: str) -> None:
        """Show text with -vvv, unless the task has `no_log`."""
        if not self._task.no_log:
            Display().vvv(text, host=self.host_name)

    def reboot(self, message: str, timeout: int) -> dict[str, Any]:
        task = self._task.copy()
        task.action, task.args = "ansible.legacy.reboot", {"msg": message, "reboot_timeout": timeout}
        # A reboot empties the node's temporary folders.
        self._remove_tmp_path(self._connection._shell.tmpdir)
        plugin = self._shared_loader_obj.action_loader.get(
            task.action,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return dict(plugin.run(task_vars=self.variables))
