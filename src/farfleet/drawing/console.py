"""Prints to the terminal, or renders the same thing as text for a file."""

from __future__ import annotations

from io import StringIO

from rich.console import Console, RenderableType
from rich.status import Status
from rich.text import Text

_FILE_WIDTH = 120


def show(content: RenderableType, style: str | None = None) -> None:
    Console(highlight=False).print(content, style=style)


def show_heading(title: str, command: str) -> None:
    show("")
    Console().rule(Text(title, style="bold"), align="left")
    show(f"$ {command}", "dim")


def relay(output: str) -> str:
    """Show a line of another program's output, unless it is blank. Return it without its colour codes."""
    line = Text.from_ansi(output.rstrip())
    if line.plain:
        Console().print(line, soft_wrap=True)
    return line.plain


def is_terminal() -> bool:
    return Console().is_terminal


def spinner(text: str) -> Status:
    return Console(stderr=True).status(text)


def as_text(content: RenderableType) -> str:
    text = StringIO()
    Console(file=text, width=_FILE_WIDTH, color_system=None).print(content)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())
