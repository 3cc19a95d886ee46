"""The `farfleet` command."""

import sys
from importlib import import_module

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.caller import on_command_line
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, explained

from ._help import examples

# Each names a module here that defines `command`. It is imported on use, as the solver and Ansible are slow to load.
COMMANDS = (
    "demo",
    "init",
    "validate",
    "diff",
    "plan",
    "demand",
    "audit",
    "history",
    "run",
    "profile",
    "times",
    "status",
    "cancel",
    "retry",
    "export",
)


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}", __package__).command
        return command


@click.group(
    cls=LazyCommands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        "farfleet demo                 # See it work, with no GPU or root",
        "farfleet init fleet -i hosts  # Start a repository from your nodes",
        "farfleet audit                # Compare the nodes with the inventory",
    ),
)
@click.version_option(package_name="farfleet")
def cli() -> None:
    """Keep the MIG layouts, container runtime and labels of GPU nodes as an Ansible inventory in Git declares them.

    You apply the inventory with `ansible-playbook site.yml`. These commands check, preview and audit it, and plan
    and run tasks on MIG instances. Only run, profile, cancel and retry change anything on a real node. `farfleet
    COMMAND --help` says more about each.

    Exit status: 0 for success, 1 for invalid input or a failure, 2 for wrong usage, 3 for drift found by audit.
    """
    click.get_current_context().with_resource(on_command_line())


def main() -> None:
    try:
        cli(prog_name="farfleet")
    except (FarfleetError, OSError, ModuleNotFoundError) as error:
        with on_command_line():
            sys.exit(f"error: {explained(error)}")
