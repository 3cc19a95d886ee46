"""Lets one host's action hear from other hosts.

Each host's action runs in a process of its own, at a time that forks and `serial` decide. So the first to need
its peers runs the same task for them, in a silent play, with each one's own variables, connection and become.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible import context
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.playbook.play import Play
from ansible.playbook.task import Task

from .action import AnsibleAction, as_json, run_folder
from .releases import marked

# Set, for a peer's copy of the task, to the folder that holds the question and takes its answer.
ASKED = "_farfleet_answer_in"
QUESTION = "question"
# What repeats the task or acts on its result; the peer's own turn does that.
OMITTED_KEYWORDS = {"loop", "loop_control", "register", "notify", "until", "retries", "changed_when", "failed_when"}


class _SilentQueue(TaskQueueManager):
    def load_callbacks(self) -> None:
        pass


def question(action: AnsibleAction) -> dict[str, Any] | None:
    """Return what this host is asked; None in its own turn."""
    if ASKED not in action.variables:
        return None
    return dict(json.loads(Path(action.variables[ASKED], QUESTION).read_text()))


def reply(action: AnsibleAction, answer: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=action.variables[ASKED], delete=False) as file:
        file.write(as_json({action.host_name: answer}))
    return {"changed": False}


def ask(action: AnsibleAction, hosts: Sequence[str], asked: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the replies by host. One that is unreachable, or that skips the task, gives none."""
    if not hosts:
        return {}
    task, play_context = action._task, action._play_context
    variable_manager = task.get_variable_manager()
    inventory = variable_manager._inventory
    with tempfile.TemporaryDirectory(dir=run_folder()) as folder:
        Path(folder, QUESTION).write_text(json.dumps(asked or {}))
        queue = _SilentQueue(
            inventory=inventory,
            variable_manager=variable_manager,
            loader=action._loader,
            passwords={"conn_pass": play_context.password, "become_pass": play_context.become_pass},
            forks=context.CLIARGS.get("forks"),
        )
        # This process is a fork, so the real play's batch is untouched.
        inventory.restrict_to_hosts([inventory.get_host(name) for name in hosts])
        try:
            queue.run(_play_of(task, marked({**action.loop_variables(), ASKED: folder}, as_template=False)))
        finally:
            queue.cleanup()
        replies = (json.loads(path.read_text()) for path in Path(folder).glob("*.json"))
        return {host: answer for each in replies for host, answer in each.items()}


def _play_of(task: Any, variables: dict[str, Any]) -> Any:
    """Return the task's play, holding just that task, read afresh because this host's values are in it by now."""
    source = {key: value for key, value in task._ds.items() if key not in OMITTED_KEYWORDS and key[:5] != "with_"}
    block = task._parent.copy(exclude_tasks=True)
    fresh = Task.load(
        {**source, "vars": {**source.get("vars", {}), **variables}, "tags": ["always"]},
        block=block,
        role=task._role,
        variable_manager=task.get_variable_manager(),
        loader=task.get_loader(),
    )
    block.block, block.rescue, block.always = [fresh], [], []

    class OneTaskPlay(Play):
        """Keeps the play's roles for their variables, and runs none of their tasks."""

        def compile(self) -> list[Any]:
            return [block]

    only: Any = OneTaskPlay()
    vars(only).update(vars(task.get_play()))
    only.gather_facts, only.strategy, only.any_errors_fatal, only.max_fail_percentage = False, "linear", False, None
    return only
