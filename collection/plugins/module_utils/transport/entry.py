"""Where the agent's process starts, whether a module or an installed unit runs it."""

from __future__ import annotations

import gc
import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from .stored import AGENT_PACKAGE, damage_in, summary


def _agent() -> Any:
    # Imported by name, and only once its files are known to be sound.
    return import_module(f"{AGENT_PACKAGE}.agent")


def _serve() -> int:
    """Answer the bridge, which has checked the files: a request on standard input, a last line of JSON on output."""
    # A visit is short, and most of what it makes is code that stays to the end. Looking for garbage in that is wasted.
    gc.set_threshold(100_000)
    with open(os.dup(1), "w") as answer:
        # Whatever a library prints goes to the error stream, where it cannot spoil the answer.
        os.dup2(2, 1)
        asked = json.load(sys.stdin)
        result = _agent().serve(asked["request"], check_mode=asked["check_mode"])
        answer.write("\n" + json.dumps({"answer": result}) + "\n")
    gc.freeze()
    return 0


def _run_installed(arguments: list[str]) -> int:
    # Through `current`, a later import could come from the next version.
    home = sys.path[0] = os.path.realpath(sys.path[0])
    if damage := damage_in(Path(home)):
        print(
            f"{home}: farfleet's agent program is damaged: {summary(damage)}. Run site.yml to send it again.",
            file=sys.stderr,
        )
        if damage[0].is_in_source:
            return 1
        # No bytecode can be found there, so Python runs the sources.
        sys.pycache_prefix, sys.dont_write_bytecode = os.devnull, True
    return int(_agent().main(arguments))


def main() -> int:
    return _serve() if sys.argv[1:] == ["serve"] else _run_installed(sys.argv[1:])
