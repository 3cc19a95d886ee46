"""A simulated node's Cambricon cards: their place in sysfs, and the state behind the `cnmon` stand-in."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import _files

STATE = "var/lib/simulator/mlu.json"


def install(
    root: Path,
    count: int = 2,
    *,
    model: str = "MLU370-X8",
    memory_mib: int = 23374,
    driver: str = "5.10.31",
    cntoolkit: str | None = "3.10.2",
) -> None:
    cards = []
    for index in range(count):
        address = f"0000:{0xC1 + 3 * index:02x}:00.0"
        for name, text in {"vendor": "0xcabc", "class": "0x120000", "numa_node": "0"}.items():
            _files.write(root / "sys/bus/pci/devices" / address / name, f"{text}\n")
        _files.write(root / f"dev/cambricon_dev{index}")
        cards.append({"model": model, "address": address, "memory_mib": memory_mib, "mode": "FULL", "processes": []})
    if cntoolkit:
        _files.write(root / "usr/local/neuware/version.txt", f"Neuware Version {cntoolkit}\n")
    _files.write(root / STATE, json.dumps({"driver": driver, "cards": cards, "calls": []}))


@contextmanager
def editing(root: Path) -> Iterator[dict[str, Any]]:
    """Set `output` to replace cnmon's table, or a card's `fault` to "refuse" or "ignore" a change of its mode."""
    state = load(root)
    yield state
    draft = (root / STATE).with_suffix(".new")
    _files.write(draft, json.dumps(state))
    draft.replace(root / STATE)


def load(root: Path) -> dict[str, Any]:
    state: dict[str, Any] = json.loads((root / STATE).read_text())
    return state


def is_installed(root: Path) -> bool:
    return (root / STATE).exists()


def modes(root: Path) -> list[str]:
    return [card["mode"] for card in load(root)["cards"]]


def start_process(root: Path, card: int, pid: int, command: str = "/usr/bin/python train.py") -> None:
    with editing(root) as state:
        state["cards"][card]["processes"].append([pid, command])


def power_cycle(root: Path) -> None:
    """Turn sMLU off. It is not documented whether real cards keep it, and losing it is the harder case."""
    if is_installed(root):
        with editing(root) as state:
            for card in state["cards"]:
                card.update(mode="FULL", processes=[])
