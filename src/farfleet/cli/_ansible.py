"""Ansible's own flags, for the commands that run it."""

import os
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from inspect import cleandoc
from typing import Any

import click

from ..inventory.options import AnsibleOptions
from ..inventory.passwords import PasswordSources, with_passwords
from ..validation.host_limit import require_few_hosts

Command = Callable[..., None]

HELP = """\b
To read the inventory and reach its hosts, it also takes Ansible's flags:
  vault       -J, --vault-password-file, --vault-id
  become      -K, --become-password-file, --become-user, --become-method
  connection  -k, --connection-password-file, -u, --private-key, -c, -T, -f,
              --ssh-common-args, --ssh-extra-args"""

limit = click.option("-l", "--limit", metavar="PATTERN", help="Only these hosts of the inventory.")
extra_vars = click.option(
    "-e", "--extra-vars", multiple=True, metavar="VARS", help="Set variables: NAME=VALUE, YAML, JSON or @FILE."
)


def _flag(*names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, hidden=True, **settings)


FLAGS = (
    _flag("-J", "--ask-vault-pass", "--ask-vault-password", is_flag=True),
    _flag("--vault-password-file", "--vault-pass-file", multiple=True),
    _flag("--vault-id", multiple=True),
    _flag("-K", "--ask-become-pass", is_flag=True),
    _flag("--become-password-file", "--become-pass-file"),
    _flag("-k", "--ask-pass", is_flag=True),
    _flag("--connection-password-file", "--conn-pass-file"),
    # farfleet always becomes root, so this is accepted and changes nothing.
    _flag("-b", "--become", is_flag=True, expose_value=False),
)
# Ansible is given these as they are.
PASSED_ON = {
    "become_user": _flag("--become-user"),
    "become_method": _flag("--become-method"),
    "user": _flag("-u", "--user"),
    "private_key": _flag("--private-key", "--key-file", callback=lambda _, __, name: name and _absolute(name)),
    "connection": _flag("-c", "--connection"),
    "timeout": _flag("-T", "--timeout", type=click.IntRange(0)),
    "forks": _flag("-f", "--forks", type=click.IntRange(1)),
    "ssh_common_args": _flag("--ssh-common-args"),
    "ssh_extra_args": _flag("--ssh-extra-args"),
}


def ansible_options(inventory_help: str, *, needs_inventory: bool = True) -> Callable[[Command], Command]:
    """Add -i and Ansible's flags to a command, which gets them all as `ansible`, with the passwords asked for.

    With `needs_inventory`, the command runs Ansible only if -i is given.
    """
    inventory = click.option("-i", "--inventory", multiple=True, metavar="INVENTORY", help=inventory_help)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**values: Any) -> None:
            ansible = _take_options(values, needs_inventory)
            command(ansible=ansible, **values)

        with_options.__doc__ = f"{cleandoc(command.__doc__ or '')}\n\n{HELP}"
        decorated: Command = with_options
        for option in reversed((inventory, limit, extra_vars, *FLAGS, *PASSED_ON.values())):
            decorated = option(decorated)
        return decorated

    return decorate


def _take_options(values: dict[str, Any], needs_inventory: bool) -> AnsibleOptions:
    """Remove the values that are for Ansible."""
    inventory = values.pop("inventory")
    sources = {each.name: values.pop(each.name) for each in fields(PasswordSources)}
    others = {name: values.pop(name) for name in ("limit", "extra_vars", *PASSED_ON)}
    if needs_inventory and not inventory:
        if given := [name for name, value in (others | sources).items() if value]:
            raise click.UsageError(f"{_spelt(given[0])} needs -i. Add -i INVENTORY, or leave the option out.")
        return AnsibleOptions()
    for ask, file in (("ask_pass", "connection_password_file"), ("ask_become_pass", "become_password_file")):
        if sources[ask] and sources[file]:
            raise click.UsageError(f"Give {_spelt(ask)} or {_spelt(file)}, not both.")
    flags = [f"{_spelt(name)}={others[name]}" for name in PASSED_ON if others[name] is not None]
    flags += [f"--extra-vars={f'@{_absolute(each[1:])}' if each[:1] == '@' else each}" for each in others["extra_vars"]]
    require_few_hosts(inventory)
    return with_passwords(AnsibleOptions(inventory, others["limit"], tuple(flags)), PasswordSources(**sources))


def _spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _absolute(name: str) -> str:
    return os.path.abspath(os.path.expanduser(name))
