"""TOML for the stand-in programs, written the way Go's tools write it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Kept out of the node's site-packages, so that farfleet has to bring its own parser.
PARSER_DIR = "lib/stand-ins"


def provide_parser(folder: Path) -> None:
    """Lend a parser to the stand-ins of the node in `folder`, whose Python may be too old to have one."""
    link, tomlkit = folder / PARSER_DIR / "tomlkit", find_spec("tomlkit")
    if tomlkit and tomlkit.origin and not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(tomlkit.origin).parent)


def load(path: Path) -> dict[str, Any]:
    """A missing file is empty. Raises ValueError."""
    text = path.read_text("utf-8") if path.exists() else ""
    if sys.version_info >= (3, 11):
        import tomllib

        return tomllib.loads(text)
    sys.path.append(f"{sys.prefix}/{PARSER_DIR}")
    import tomlkit

    return tomlkit.parse(text).unwrap()


def dumps(table: Mapping[str, Any]) -> str:
    return "".join(f"{line}\n" for line in _lines(table, ()))


def table_at(table: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return a nested table, making it if need be."""
    for name in names:
        table = table.setdefault(name, {})
    return table


def overlay(base: dict[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in top.items():
        base[name] = overlay(table_at(base, name), value) if isinstance(value, dict) else value
    return base


def _lines(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    indent = "  " * len(path)
    for name in sorted(table, key=lambda name: (isinstance(table[name], dict), name)):
        key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)
        if isinstance(table[name], dict):
            yield from ("", f"{indent}[{'.'.join((*path, key))}]", *_lines(table[name], (*path, key)))
        else:
            yield f"{indent}{key} = {json.dumps(table[name], ensure_ascii=False)}"
