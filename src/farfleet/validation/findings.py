"""Collects what validation finds, each fault once however many hosts share it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInputs, placed
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import some

HOSTS_NAMED = 3


class Level(StrEnum):
    NOTE = "note"
    UNCHECKED = "unchecked"
    WARNING = "warning"
    ERROR = "error"


@dataclass
class Findings:
    # For each message, the hosts that it is about, in the order they were found.
    found: dict[tuple[Level, str], dict[str, None]] = field(default_factory=dict)
    hosts: int = 0
    files: set[Path] = field(default_factory=set)
    # The hosts outside the limit, about which nothing is said.
    left_out: set[str] = field(default_factory=set)

    def add(self, level: Level, error: FarfleetError, host: str | None = None) -> None:
        for each in flatten([error]):
            cause = re.sub(rf"^{re.escape(host)} ", "the host ", each.cause) if host else each.cause
            self.add_line(level, str(replace(each.failure, cause=cause)), host)

    def add_line(self, level: Level, text: str, host: str | None = None) -> None:
        if host not in self.left_out:
            hosts = self.found.setdefault((level, text.replace(f"{Path.cwd()}/", "")), {})
            if host:
                hosts[host] = None

    def errors(self, errors: Iterable[FarfleetError], host: str | None = None) -> None:
        for error in errors:
            self.add(Level.ERROR, error, host)

    def error(self, cause: str, remedy: str, where: str | Path, host: str | None = None) -> None:
        self.add(Level.ERROR, FarfleetError(cause, remedy=remedy, where=str(where)), host)

    def warning(self, cause: str, remedy: str, where: str | Path, host: str | None = None) -> None:
        self.add(Level.WARNING, FarfleetError(cause, remedy=remedy, where=str(where)), host)

    def unchecked(self, cause: str, where: str | Path, host: str | None = None) -> None:
        self.add_line(Level.UNCHECKED, placed(str(where), f"{cause}."), host)

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except FarfleetError as error:
            self.add(Level.ERROR, error)

    def lines(self, level: Level) -> list[str]:
        return [
            f"{level}: {text} [{some(list(hosts), HOSTS_NAMED)}]" if hosts else f"{level}: {text}"
            for (own, text), hosts in self.found.items()
            if own is level
        ]


def flatten(errors: Iterable[FarfleetError]) -> Iterator[FarfleetError]:
    for error in errors:
        yield from flatten(error.errors) if isinstance(error, InvalidInputs) else [error]
