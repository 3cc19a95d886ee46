"""`farfleet demo`."""

import tempfile
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput

from ..demo.tour import tour


@click.command("demo")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Leave the simulated fleet in this new folder, to try changes on.",
)
def command(keep: Path | None) -> None:
    """Run the real site.yml on a simulated fleet. Needs no GPU, root or compiler."""
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="farfleet-demo-") as folder:
            tour(Path(folder))
        return
    if keep.exists() and any(keep.iterdir()):
        raise InvalidInput("this folder is not empty", where=str(keep), remedy="Name a new one.")
    tour(keep.absolute())
    click.echo(f"\nThe fleet is in {keep}. Edit its inventory and run `ansible-playbook site.yml --diff` there.")
