"""`farfleet validate`: the offline check for a pull request."""

import gc
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted

from ..validation.findings import Level
from . import _ansible
from ._help import examples


@click.command(
    "validate",
    short_help="Check inventories and manifests for mistakes, offline.",
    epilog=examples("farfleet validate .", "farfleet validate workloads/nightly.yml --gpus H100-80GB:8"),
)
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH...")
@click.option("--gpus", metavar="MODEL:N[,...]", help="Assume these GPUs where a host has no farfleet_hardware.")
@_ansible.limit
@_ansible.extra_vars
def command(paths: tuple[Path, ...], gpus: str | None, limit: str | None, extra_vars: tuple[str, ...]) -> None:
    """Check inventories, variables and manifests for mistakes, as a CI job would before a merge. It changes nothing,
    and needs no GPU or network.

    A PATH is a repository, an inventory, a variables file, a task manifest, a file of `name directory script` lines,
    a plan, a mig-parted file, or Kubernetes objects that ask for MLUs. Exits with 1 if it finds an error.
    """
    # These load Ansible, which `farfleet --help` does not need.
    from ..validation.adapter.inventory import CommandLine
    from ..validation.paths import validate

    # Collect garbage less often: a large inventory makes millions of long-lived objects, which are slow to scan.
    gc.set_threshold(100_000)
    models = None if gpus is None else tuple(gpu.model for gpu in parse_gpu_list(gpus))
    findings = validate(paths, models, CommandLine(extra_vars, limit))
    lines = {level: findings.lines(level) for level in Level}
    for level, texts in lines.items():
        for text in texts:
            click.echo(text, err=level is not Level.NOTE)
    hosts = f"{counted(findings.hosts, 'host')} and " if findings.hosts else ""
    click.echo(
        f"Checked {hosts}{counted(len(findings.files), 'file')}: {counted(len(lines[Level.ERROR]), 'error')}, "
        f"{counted(len(lines[Level.WARNING]), 'warning')}, {len(lines[Level.UNCHECKED]):,} unchecked."
    )
    if lines[Level.ERROR]:
        raise SystemExit(1)
