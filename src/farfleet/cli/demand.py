"""`farfleet demand`."""

from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically

from ..demand.formats import as_json, headline, remarks
from ..demand.manifest_file import ManifestFile
from ..demand.pool import read_pool
from ..demand.tally import read_demand
from ..drawing import console
from ..inventory.options import AnsibleOptions
from ._ansible import ansible_options


@click.command("demand")
@ansible_options("By default, ansible.cfg's.", needs_inventory=False)
@click.option("--pool", metavar="NAME", help="Which pool of the inventory, if it has several.")
@click.option("--json", "wants_json", is_flag=True, help="Print the demand as JSON.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the services to this manifest, and keep all else in it.",
)
def command(ansible: AnsibleOptions, pool: str | None, wants_json: bool, out: Path | None) -> None:
    """Print a manifest of the services that a Kubernetes cluster's pods ask of a pool. Changes no node and no pod.

    It counts bound and unschedulable pods, and suspended Jobs. It lists the pods that no layout would help.
    """
    manifest = ManifestFile.read(out) if out else ManifestFile(Path("manifest"))
    with console.spinner("Reading the fleet and its cluster"):
        demand = read_demand(read_pool(ansible, pool), manifest.own)
    # The file may have been edited meanwhile.
    manifest = ManifestFile.read(out) if out else manifest
    written = manifest.beside_own(demand)
    text = manifest.with_demand(written)
    if out and text.removeprefix("\ufeff") != manifest.original:
        write_atomically(out, text.encode())
    if wants_json:
        click.echo(as_json(demand))
    elif out:
        click.echo("".join(f"{remark}\n" for remark in remarks(written)), nl=False, err=True)
    else:
        click.echo(text, nl=False)
    click.echo(headline(demand), err=True)
