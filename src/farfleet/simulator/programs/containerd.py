"""Stands in for `containerd --config FILE config dump`, as far as the CRI plugin goes."""

from __future__ import annotations

from pathlib import Path

from .. import engines, toml_text
from . import fail


def main(argv: list[str], root: Path) -> int:
    if argv[:1] + argv[2:] != ["--config", "config", "dump"]:
        return fail(f"containerd: the stand-in does not know {argv}", 3)
    try:
        settings = engines.containerd_settings(root, Path(argv[1]))
    except ValueError as error:
        return fail(f"containerd: {error}")
    version = 3 if engines.release(root, "containerd") >= (2,) else 2
    print(toml_text.dumps({"version": version, "plugins": {engines.CRI_PLUGINS[version]: settings}}), end="")
    return 0
