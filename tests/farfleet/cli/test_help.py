"""Every command's --help has examples that the command would accept."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from farfleet.cli.main import COMMANDS, cli

# These two show their use by running.
WITH_EXAMPLES = [name for name in COMMANDS if name not in ("demo", "init")]


def help_of(*words):
    return CliRunner().invoke(cli, [*words, "--help"], prog_name="farfleet", terminal_width=78).output


@pytest.mark.parametrize("words", [[], *([name] for name in WITH_EXAMPLES)], ids=" ".join)
def test_the_examples_parse(words):
    lines = re.findall(r"^ +(?:sudo )?farfleet (.*)", help_of(*words).partition("Examples:")[2], re.M)
    assert len(lines) >= 2
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert words in ([], [name])
        # This also checks the values' types and choices, and that no argument is missing.
        cli.get_command(None, name).make_context(name, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_explained(name):
    options = [each for each in cli.get_command(None, name).params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.hidden and not each.help] == []


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in help_of().partition("Commands:")[2]
