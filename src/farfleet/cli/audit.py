"""`farfleet audit`: reports drift, and changes nothing."""

import sys
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.module_utils.registry import TAGGED

from ..audit.formats import as_json, as_prometheus
from ..audit.report import audit
from ..drawing import console
from ..drawing.audit import as_coloured, as_markdown, as_text, headline
from ..inventory.options import AnsibleOptions
from ._ansible import ansible_options
from ._formats import chosen_format, format_options
from ._help import examples

FOR_PEOPLE = {"table": as_text, "markdown": as_markdown}
FOR_PROGRAMS = {"json": as_json, "prometheus": as_prometheus}
FORMATS = (*FOR_PEOPLE, *FOR_PROGRAMS)


@click.command(
    "audit",
    short_help="Report how the nodes differ from the inventory.",
    epilog=examples(
        "farfleet audit -i inventory",
        "farfleet audit --limit gpu-07 --tags mig --verbose",
        "farfleet audit --format prometheus --out farfleet.prom",
    ),
)
@ansible_options("The inventory. By default, the one in ansible.cfg.", needs_inventory=False)
@click.option(
    "-t", "--tags", multiple=True, metavar="CONCERNS", help=f"Audit only these parts of a node: {', '.join(TAGGED)}."
)
@click.option("--skip-tags", multiple=True, metavar="CONCERNS", help="Leave these parts out.")
@format_options(FORMATS)
@click.option("-v", "--verbose", is_flag=True, help="Also list changes to farfleet's own records and units.")
def command(
    ansible: AnsibleOptions,
    tags: tuple[str, ...],
    skip_tags: tuple[str, ...],
    name: str | None,
    wants_json: bool,
    out: Path | None,
    verbose: bool,
) -> None:
    """Read the nodes, and report how they differ from the inventory (drift) and what correcting that would disturb. It
    changes nothing.

    \b
    The exit status is the first of these that applies:
      1  a host has wrong variables, cannot be read, or lacks a working card
      3  a host has drifted
      1  a host cannot be reached, or its state could not be verified
      0  otherwise
    """
    name = chosen_format(FORMATS, name, wants_json)
    if unknown := {tag.strip() for each in (*tags, *skip_tags) for tag in each.split(",")} - {*TAGGED, "all"}:
        raise click.UsageError(f"There is no tag {', '.join(sorted(unknown))}. Use one of: {', '.join(TAGGED)}.")
    selection = [*(f"--tags={each}" for each in tags), *(f"--skip-tags={each}" for each in skip_tags)]
    with console.spinner("Reading the fleet"):
        report = audit(ansible.with_flags(*selection))
    text = FOR_PEOPLE[name](report, verbose=verbose) if name in FOR_PEOPLE else FOR_PROGRAMS[name](report)
    if out:
        write_atomically(out, text.encode())
        click.echo(headline(report), err=True)
    elif name == "table" and sys.stdout.isatty():
        console.show(as_coloured(text))
    else:
        click.echo(text, nl=False)
    raise SystemExit(report.exit_status)
