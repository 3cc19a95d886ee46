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
from ._help import examples


@click.command(
    "demand",
    short_help="Write a manifest from the GPUs that Kubernetes pods ask for.",
    epilog=examples(
        "farfleet demand -i inventory",
        "farfleet demand -i inventory --pool inference_nodes --out workloads/serving.yml",
    ),
)
@ansible_options("The inventory. By default, the one in ansible.cfg.", needs_inventory=False)
@click.option("--pool", metavar="NAME", help="Which pool of the inventory, if it has several.")
@click.option("--json", "wants_json", is_flag=True, help="Print the demand as JSON.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the services into this manifest, and keep the rest of it.",
)
def command(ansible: AnsibleOptions, pool: str | None, wants_json: bool, out: Path | None) -> None:
    """Count the MIG instances that a Kubernetes cluster's pods ask for, and print them as a manifest of services, from
    which farfleet can plan the layouts. It changes no node and no pod.

    It counts the pods that are on a pool's nodes or cannot be scheduled, and suspended Jobs. A pool is the group of
    hosts that share a manifest in `farfleet_reconcile`. Pods that no layout would help are listed apart.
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
