"""`farfleet diff`: what a change costs, for a pull request."""

import gc
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.sections import tally

from . import _ansible
from ._formats import chosen_format, format_options
from ._help import examples

FORMATS = ("text", "json", "markdown")


@click.command(
    "diff",
    short_help="Show what your edits would change on the nodes, offline.",
    epilog=examples("farfleet diff", "farfleet diff origin/main --format markdown --out comment.md"),
)
@click.argument("revision", default="HEAD")
@click.option(
    "-i",
    "--inventory",
    "sources",
    multiple=True,
    metavar="INVENTORY",
    help="The inventory. By default, the one in ansible.cfg.",
)
@_ansible.limit
@_ansible.extra_vars
@click.option("--gpus", metavar="MODEL:N[,...]", help="Assume these GPUs where a host has no farfleet_hardware.")
@format_options(FORMATS)
@click.option("-v", "--verbose", is_flag=True, help="Also list every note, and changes to farfleet's records.")
def command(
    revision: str,
    sources: tuple[str, ...],
    limit: str | None,
    extra_vars: tuple[str, ...],
    gpus: str | None,
    name: str | None,
    wants_json: bool,
    out: Path | None,
    verbose: bool,
) -> None:
    """Show what the edits in your Git working tree would change on the nodes, and which nodes would need a drain. It
    changes nothing, and needs no GPU or network.

    It compares the inventory with the one at REVISION, by default HEAD. To compare with the real nodes, use `farfleet
    audit`. Exits with 0 whether or not anything differs, and with 1 for invalid input.
    """
    # These load Ansible, which `farfleet --help` does not need.
    from ..diff.formats import rendered
    from ..diff.report import InvalidWorkingTree, compare
    from ..diff.sides import Selection
    from ..validation.adapter.inventory import CommandLine

    name = chosen_format(FORMATS, name, wants_json)
    # As in `validate`: a large inventory makes millions of long-lived objects, which are slow to scan.
    gc.set_threshold(100_000)
    models = None if gpus is None else tuple(gpu.model for gpu in parse_gpu_list(gpus))
    paths = [path.parent.resolve() / path.name if path.is_file() else path.resolve() for path in map(Path, sources)]
    flags = CommandLine(list(map(_anchored, extra_vars)), limit and ",".join(map(_anchored, limit.split(","))))
    try:
        report = compare(revision, Selection(paths, flags, models))
    except InvalidWorkingTree as error:
        click.echo("\n".join(error.args), err=True)
        raise SystemExit(1) from error
    text = rendered(report, name, verbose=verbose)
    if out:
        write_atomically(out, text.encode())
        click.echo(tally(report.nodes), err=True)
    else:
        click.echo(text, nl=False)


def _anchored(argument: str) -> str:
    """Both sides read the same @FILE, although the revision is read in another folder."""
    return f"@{Path(argument[1:]).expanduser().absolute()}" if argument.startswith("@") else argument
