"""The options that choose a report's format and its file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

Command = Callable[..., None]


def format_options(formats: Sequence[str]) -> Callable[[Command], Command]:
    """The first format is the default."""
    choice, path = click.Choice(formats, case_sensitive=False), click.Path(dir_okay=False, path_type=Path)
    name = click.option("--format", "name", type=choice, help=f"The report's format.  [default: {formats[0]}]")
    wants_json = click.option("--json", "wants_json", is_flag=True, help="The same as --format json.")
    out = click.option("--out", type=path, help="Write the report to this file, replacing it atomically.")
    return lambda command: name(wants_json(out(command)))


def chosen_format(formats: Sequence[str], name: str | None, wants_json: bool) -> str:
    if wants_json and name not in (None, "json"):
        raise click.UsageError(f"--json and --format {name} disagree. Give only one of them.")
    return "json" if wants_json else name or formats[0]
