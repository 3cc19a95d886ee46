"""`farfleet status`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from ..drawing.batches import Totals, chart_panels, status_report
from ..drawing.console import show
from ..drawing.gantt import chart_format, write_gantt
from ..inventory.options import AnsibleOptions
from ..running import nodes
from . import _batches
from ._help import examples


@click.command(
    "status",
    short_help="Show which tasks are queued, running, done or failed.",
    epilog=examples("farfleet status", "farfleet status -i inventory --workload nightly --gantt nightly.svg"),
)
@_batches.choosing_batches
@click.option("--json", "as_json", is_flag=True, help="Print every task as JSON.")
@_batches.gantt
def command(workload: str | None, ansible: AnsibleOptions, as_json: bool, gantt: Path | None) -> None:
    """Show which tasks are queued, running, done or failed, and when they should end. It changes nothing.

    It covers the tasks of `farfleet run`, and those that site.yml starts with `mode: run`, and compares their actual
    times with the plan. The tasks of one workload on one node are called a batch.
    """
    if gantt:
        chart_format(gantt)
    answers = nodes.ask({"action": "status", "name": workload, "charts": True}, ansible)
    found = answers.batches
    if as_json:
        batches = [{"host": host or None, **batch.to_json()} for host, batch in found]
        totals = asdict(Totals.of([batch for _, batch in found]))
        click.echo(json.dumps({"version": 1, "totals": totals, "batches": batches, "errors": answers.errors}))
    elif found:
        show(status_report(found, len(answers.errors)))
    if not found:
        hint = "" if ansible.inventory else f" For other nodes, give -i. {_batches.NOT_SIMULATED}"
        click.echo(f"No batch was found.{hint}", err=True)
    elif gantt:
        write_gantt(chart_panels([batch for _, batch in found]), gantt)
    answers.require_all()
