"""The `farfleet` command."""

import sys
from importlib import import_module

import click

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, explained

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


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="farfleet")
def cli() -> None:
    """Converge accelerator nodes to a desired state kept in Git.

    Exit status: 0 fine, 1 invalid input or failure, 2 usage, 3 drift.
    """


def main() -> None:
    try:
        cli(prog_name="farfleet")
    except (FarfleetError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {explained(error)}")
