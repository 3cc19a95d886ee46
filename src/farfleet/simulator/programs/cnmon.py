"""Stands in for Cambricon's `cnmon`. The table follows published output; `set` and the word SMLU are assumed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from .. import mlu
from . import fail

WIDTHS = (29, 20, 21)
EDGE = f"+{'-' * 78}+"
RULE = "+" + "+".join("-" * (width + 2) for width in WIDTHS) + "+"


def main(argv: list[str], root: Path) -> int:
    if not mlu.is_installed(root):
        return fail("No MLU device found")
    if not argv:
        state = mlu.load(root)
        print(state["output"] if "output" in state else table(state))
        return 0
    request = re.fullmatch(r"set -c ([0-9]+) -smlu (on|off)", " ".join(argv))
    if request is None:
        return fail(f"Unknown arguments: {' '.join(argv)}")
    with mlu.editing(root) as state:
        state["calls"].append(" ".join(argv))
        if int(request[1]) >= len(state["cards"]):
            return fail(f"Card {request[1]} does not exist")
        card = state["cards"][int(request[1])]
        if card["processes"] or card["mode"] == "MIM" or card.get("fault") == "refuse":
            return fail(f"Card {request[1]}: the mode cannot be set")
        if card.get("fault") != "ignore":
            card["mode"] = "SMLU" if request[2] == "on" else "FULL"
    return 0


def table(state: dict[str, Any]) -> str:
    version = state["driver"]
    has_modes = tuple(map(int, version.split("."))) >= (5, 10, 22)
    lines = [
        EDGE,
        f"| {'CNMON v' + version:<38}{'Driver v' + version:>38} |",
        RULE,
        _row("Card  VF  Name       Firmware", "Bus-Id", "Util        Ecc-Error"),
        _row("Fan   Temp      Pwr:Usage/Cap", "Memory-Usage", f"{'Mode' if has_modes else 'SR-IOV':<9}Compute-Mode"),
        f"|{RULE[1:-1].replace('-', '=')}|",
    ]
    processes = []
    for index, card in enumerate(state["cards"]):
        memory, mode = f"0 MiB/ {card['memory_mib']} MiB", card["mode"] if has_modes else "N/A"
        lines += [
            _row(f"{index:<6}/   {card['model']:<12} v1.1.6", card["address"].upper(), "0%                  0"),
            _row(" 0%   31C        104 W/ 250 W", memory, f"{mode:<14}Default"),
            RULE,
        ]
        processes += [f"{index:<6}/   {pid:<7} {command:<48} 1024 MiB" for pid, command in card["processes"]]
    heading = f"{'Card  MI  PID     Command Line':<59}MLU Memory Usage"
    lines += ["", EDGE, f"| {'Processes:':<76} |", f"|  {heading} |", f"|{'=' * 78}|"]
    lines += [f"|  {row:<75} |" for row in processes or ["No running processes found"]]
    return "\n".join([*lines, EDGE])


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.rjust(width) for cell, width in zip(cells, WIDTHS)) + " |"
