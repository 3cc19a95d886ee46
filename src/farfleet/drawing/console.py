"""Prints to the terminal."""

from rich.console import Console, RenderableType
from rich.status import Status
from rich.text import Text

Content = RenderableType


def show(content: Content, style: str | None = None) -> None:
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
