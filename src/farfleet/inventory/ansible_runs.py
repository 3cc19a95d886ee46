"""Runs one of the collection's playbooks or modules, and returns each task's results."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    error_of_task,
)

from .options import AnsibleOptions
from .passwords import handed_over


@dataclass(frozen=True)
class TaskResult:
    """One task's result on one host. `status` is ok, failed or unreachable."""

    host: str
    module: str
    status: str
    result: dict[str, Any]

    @property
    def message(self) -> str:
        return str(self.result.get("msg", "")).strip()

    def as_error(self) -> FarfleetError:
        """For a task that failed, or whose host did not answer."""
        return error_of_task({**self.result, "unreachable": self.status == "unreachable"}, self.host)


def ansible_command(program: str) -> list[str]:
    """Return the command for an Ansible program, such as `playbook`. It uses this Python's Ansible, not PATH's."""
    return [sys.executable, "-m", "ansible", program]


def preview_playbook(
    name: str, options: AnsibleOptions, variables: Mapping[str, Any] | None = None
) -> list[TaskResult]:
    """Run one of the collection's playbooks in check mode."""
    command = [*ansible_command("playbook"), f"farfleet.node.{name}", "--check"]
    return _run(command, options.with_flags(f"--extra-vars={json.dumps(variables or {})}"))


def run_module(name: str, arguments: Mapping[str, Any], options: AnsibleOptions) -> dict[str, TaskResult]:
    """Run one of the collection's modules on every host, as root."""
    command = [*ansible_command("adhoc"), "all", "--become", "-m", f"farfleet.node.{name}"]
    command += ["-a", json.dumps(arguments)] if arguments else []
    return {result.host: result for result in _run(command, options)}


def node_info(options: AnsibleOptions) -> dict[str, TaskResult]:
    return run_module("node_info", {}, options)


@cache
def _warn_of_untested_ansible() -> None:
    """Ansible's own output is not shown. The import is slow, and most commands do not need it."""
    from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter import releases

    if warning := releases.untested_release_warning():
        print(f"warning: {warning}", file=sys.stderr)


def _run(command: list[str], options: AnsibleOptions) -> list[TaskResult]:
    _warn_of_untested_ansible()
    command += [f"--inventory={source}" for source in options.inventory]
    command += [f"--limit={options.limit}"] if options.limit else []
    environment = {
        **os.environ,
        **options.environment,
        "ANSIBLE_STDOUT_CALLBACK": "farfleet.node.results",
        "ANSIBLE_LOAD_CALLBACK_PLUGINS": "true",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    }
    with ExitStack() as stack:
        command += [*options.flags, *(stack.enter_context(handed_over(each)) for each in options.passwords)]
        # The descriptors that this process inherited stay open, for `-e @<(...)`.
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", close_fds=False
        )
    results = [TaskResult(**json.loads(line)) for line in done.stdout.splitlines() if line.startswith('{"host": ')]
    where = ", ".join(options.inventory)
    if not results and done.returncode:
        remedy = "Check the inventory with `farfleet validate` and `ansible-inventory --list`."
        raise FarfleetError(f"Ansible could not run:\n{done.stderr.strip()}", where=where, remedy=remedy)
    if not results:
        raise InvalidInput(
            "no host was selected",
            where=where,
            remedy="Check that the inventory has hosts, and that --limit matches one.",
        )
    return results
