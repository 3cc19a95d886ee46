"""`farfleet history`."""

import click

from ansible_collections.farfleet.node.plugins.module_utils.history import log
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import printable, ranges

from ..drawing import console
from ..drawing.history import as_json, as_text
from ..inventory.history import read_history
from ..inventory.options import AnsibleOptions
from ._ansible import ansible_options
from ._help import examples

SHOWN_EVENTS = 20


@click.command(
    "history",
    short_help="Show what farfleet has changed on each node.",
    epilog=examples("farfleet history -i inventory", "farfleet history --limit gpu-07 --last 0"),
)
@ansible_options("The inventory. By default, the one in ansible.cfg.", needs_inventory=False)
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0),
    metavar="N",
    help=f"Each node's newest N events, or 0 for all.  [default: {SHOWN_EVENTS}; with --json, all]",
)
@click.option("-v", "--verbose", is_flag=True, help="Also list the changes to farfleet's own records and units.")
@click.option("--json", "wants_json", is_flag=True, help="Print the events as JSON.")
def command(ansible: AnsibleOptions, last: int | None, verbose: bool, wants_json: bool) -> None:
    """Show what farfleet has changed on each node: when, by whom, from which commit, and whether it succeeded. It reads
    the log that each node keeps, and changes nothing.

    Exits with 1 if a node's log could not be read.
    """
    with console.spinner("Reading the fleet"):
        fleet = read_history(ansible, (0 if wants_json else SHOWN_EVENTS) if last is None else last)
    click.echo(as_json(fleet) if wants_json else as_text(fleet, verbose=verbose), nl=False)
    for host, node in fleet.nodes.items():
        if lines := node.damaged_lines:
            named = f"line {lines[0]} is" if len(lines) == 1 else f"lines {ranges(lines)} are"
            click.echo(printable(f"warning: {host}: {log.PATH}: {named} damaged, and left out."), err=True)
    for host, message in fleet.errors.items():
        click.echo(printable(f"error: {host}: {message}"), err=True)
    raise SystemExit(1 if fleet.errors else 0)
