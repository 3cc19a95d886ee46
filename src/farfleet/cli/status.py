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


@click.command("status")
@_batches.choosing_batches
@click.option("--json", "as_json", is_flag=True, help="Print every task as JSON.")
@_batches.gantt
def command(workload: str | None, ansible: AnsibleOptions, as_json: bool, gantt: Path | None) -> None:
    """Show how far batches have got and when they should end, planned against actual. Changes nothing."""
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
        click.echo("No batch was found.", err=True)
    elif gantt:
        write_gantt(chart_panels([batch for _, batch in found]), gantt)
    answers.require_all()
