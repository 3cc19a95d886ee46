"""`farfleet init`: starts a GitOps repository."""

import shlex
import tempfile
from pathlib import Path

import click

from ..drawing import console
from ..inventory.options import AnsibleOptions
from ..starter import repository
from ._ansible import ansible_options

NO_SOURCE = f"If you use GitHub Actions, set FARFLEET_SOURCE in {repository.WORKFLOW} to farfleet's Git URL."
FILL_IN = "Add your nodes to inventory/hosts.yml, and their cards and layout to inventory/group_vars/gpu_nodes/."
EDIT = "Commit it. Then edit one node's layout, in farfleet_mig."


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@ansible_options("Read the nodes of this inventory, and declare what they have now.")
@click.option(
    "--source",
    metavar="URL",
    help="The Git URL or wheel from which the CI job installs farfleet.  [default: this copy's Git URL, if any]",
)
def command(folder: Path, ansible: AnsibleOptions, source: str | None) -> None:
    """Write a new repository for your fleet into DIR.

    It gets an inventory, site.yml, and a CI job that checks each commit. No node is changed, and no file overwritten.

    With -i, init copies your inventory, reads its nodes, and declares what they have, so that the first run changes
    nothing. It then lists what it adopted, what it left out, and what you have to decide. Without -i, you get an
    example to fill in.
    """
    source = repository.installed_source() if source is None else source
    to_decide = [NO_SOURCE] if source is None else []
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        repository.write_common(draft, source)
        if ansible.inventory:
            from ..starter.capture import capture  # Loads Ansible.
            from ..starter.report import report

            repository.require_free(draft, folder)
            with console.spinner("Reading the fleet"):
                said = report(capture(ansible, draft), to_decide)
        else:
            repository.copy_template("empty", draft)
            said = "".join(f"warning: {each}\n" for each in to_decide)
        repository.publish(draft, folder)
    click.echo(
        f"{said}Wrote {folder}. No node was changed. Next:\n  cd {shlex.quote(str(folder))}\n"
        f"  # {EDIT if ansible.inventory else FILL_IN}\n  farfleet validate .\n  ansible-playbook site.yml --check",
        err=True,
    )
