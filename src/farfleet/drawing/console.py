"""Prints to the terminal."""

from rich.console import Console, RenderableType
from rich.status import Status

Content = RenderableType


def show(content: Content, style: str | None = None) -> None:
    Console(highlight=False).print(content, style=style)


def spinner(text: str) -> Status:
    return Console(stderr=True).status(text)
