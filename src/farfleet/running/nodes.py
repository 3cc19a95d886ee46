"""Asks about batches, here or across an inventory."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import filterfalse
from typing import Any

import click

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import requests
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import batches, own_store
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.patterns import is_pattern
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import (
    DAMAGED,
    BatchReport,
    reports_in,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    Relayed,
    error_of_task,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.origin import Origin
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.history.recording import Recorder
from ansible_collections.farfleet.node.plugins.plugin_utils.actions import batch_changes
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.batch_changes import Finding
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from ..inventory.ansible_runs import run_module
from ..inventory.options import AnsibleOptions


@dataclass(frozen=True)
class Answers:
    # Both by host. This machine, when asked directly, is "".
    results: dict[str, dict[str, Any]]
    errors: dict[str, str]

    @property
    def batches(self) -> list[tuple[str, BatchReport]]:
        return [(host, batch) for host, result in self.results.items() for batch in reports_in(result)]

    @property
    def task_names(self) -> set[str]:
        return {task.name for _, batch in self.batches for task in batch.tasks}

    @property
    def affected(self) -> dict[str, list[str]]:
        return {host: result["affected"] for host, result in self.results.items() if result["affected"]}

    @property
    def failures(self) -> list[FarfleetError]:
        damaged = [(host, " ".join(batch.problems)) for host, batch in self.batches if batch.state == DAMAGED]
        return [Relayed(message, where=host) for host, message in (*self.errors.items(), *damaged)]

    def require_all(self) -> None:
        require_none(self.failures)


def ask(options: Mapping[str, Any], ansible: AnsibleOptions) -> Answers:
    given = {key: value for key, value in options.items() if value}
    if not ansible.inventory:
        host, store = Host.local(read_only=options["action"] == "status"), own_store()
        stores = [host, store] if store.root != host.root else [host]
        found = [batch for each in stores for batch in batches(host, each, with_damaged=True)]
        with Recorder.on_node(host, Origin.by_hand(f"farfleet {options['action']}"), "batch").watching():
            return Answers({"": requests.act(host, found, given, Policy())}, {})
    outcomes = sorted(run_module("batch", _literal(given), ansible).items())
    return Answers(
        {host: each.result for host, each in outcomes if each.status == "ok"},
        {host: str(error_of_task(each.result)) for host, each in outcomes if each.status != "ok"},
    )


def change(
    action: str, past: str, tasks: Sequence[str], name: str | None, ansible: AnsibleOptions, *, again: bool = False
) -> Answers:
    """Every host is looked at first, so that a misspelt task changes nothing anywhere.

    The caller reports the answers' failures last, so that they hold up nothing else.
    """
    if tasks or again:
        before = ask({"action": "status", "name": name}, ansible)
        if faults := list(_faults(before, tasks, name, again=again)):
            require_none([*before.failures, *faults])
    answers = ask({"action": action, "name": name, "tasks": list(tasks), "again": again}, ansible)
    for host, names in answers.affected.items():
        click.echo(f"{host}: " * bool(host) + f"{past} {counted(len(names), 'task')}: {some(names, 10)}")
    if not answers.errors:
        require_none(_faults(answers, (), name, again=False))
    return answers


def _faults(answers: Answers, tasks: Sequence[str], name: str | None, *, again: bool) -> Iterator[FarfleetError]:
    if name and not answers.batches:
        yield InvalidInput(f"there is no batch of a workload {name!r}", remedy="`farfleet status` lists their names.")
        return
    findings = {host: Finding.of(tasks, reports_in(result)) for host, result in answers.results.items()}
    yield from batch_changes.faults(tasks, findings, again=again)
    for task in filterfalse(is_pattern, batch_changes.unmatched(tasks, findings)):
        close = get_close_matches(task, answers.task_names, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "`farfleet status` lists the tasks."
        yield InvalidInput(f"there is no task {task!r}", remedy=f"{remedy} Nothing was changed.")


def _literal(value: Any) -> Any:
    """Ansible templates a module's arguments, so a name with a brace goes as an expression that yields it."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    if isinstance(value, str) and "{" in value:
        return f"{{{{ '{b64encode(value.encode()).decode()}' | b64decode }}}}"
    return value
