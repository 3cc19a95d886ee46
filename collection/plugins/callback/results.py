# Licensed under the GNU General Public License, version 3 or later.
"""Hands task results to the farfleet command."""

from __future__ import annotations

DOCUMENTATION = r"""
name: results
type: stdout
short_description: Print each task result as a line of JSON (private)
description: The C(farfleet) command reads a fleet through this callback.
author: The farfleet maintainers (!UNKNOWN)
"""

import json
from typing import Any

from ansible.plugins.callback import CallbackBase

from ..plugin_utils.ansible_adapter.releases import host_task_and_values


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "farfleet.node.results"

    def v2_runner_on_ok(self, result: Any) -> None:
        self._print("ok", result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._print("failed", result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._print("unreachable", result)

    def _print(self, status: str, result: Any) -> None:
        host, task, values = host_task_and_values(result)
        line = {"host": host.name, "module": task.action.rpartition(".")[2], "status": status, "result": values}
        # Not through Display, which would copy it to Ansible's log.
        print(json.dumps(line, default=str), flush=True)
