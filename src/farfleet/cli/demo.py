"""`farfleet demo`."""

import shutil
import tempfile
from pathlib import Path

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput

from ..demo.simulated_fleet import SimulatedFleet
from ..demo.tour import Tour
from ..drawing import story


@click.command("demo")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the simulated fleet in this new folder. Its README.md says what to try next.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show Ansible's own output too.")
def command(keep: Path | None, verbose: bool) -> None:
    """See farfleet at work on a simulated fleet.

    The real site.yml lays out four simulated nodes, changes a layout around a running job, skips a sick node, and
    then finds nothing to change. It needs no GPU and no root, and touches no real card.
    """
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="farfleet-demo-") as folder:
            Tour(SimulatedFleet.create(Path(folder)), verbose).tell()
        story.verbatim("")
        story.say(
            "To keep the simulated fleet and try your own changes, add `--keep DIR`. To see Ansible's own output, add"
            ' `--verbose`. With make: `make demo ARGS="--keep DIR"`.'
        )
        return
    if keep.exists() and any(keep.iterdir()):
        raise InvalidInput("this folder is not empty", where=str(keep), remedy="Name a new one.")
    fleet = SimulatedFleet.create(keep.absolute(), uses_git=bool(shutil.which("git")))
    Tour(fleet, verbose).tell()
    story.verbatim("")
    story.say(f"The simulated fleet is kept. {keep / 'README.md'} says what to try next.")
