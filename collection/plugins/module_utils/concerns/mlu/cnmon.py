"""Cambricon's `cnmon`. Its table differs between drivers, so cells are found by their headings."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...core.errors import FarfleetError, Unsupported
from ...core.host import Host
from .model import CnmonReport, MluCard, find_version

# Only FULL has been seen from a real card. Other text is an error, never a guess.
CARD_MODES = {"full": "full", "smlu": "smlu", "dsmlu": "smlu", "mim": "mim"}

Row = Sequence[str]


def read(host: Host) -> CnmonReport:
    if not host.has_program("cnmon"):
        raise Unsupported(
            "`cnmon` is not on PATH",
            remedy="Install Cambricon's driver, which includes it, or unset `farfleet_mlu` for this host.",
        )
    return parse(host.query(["cnmon"]).stdout)


def set_smlu(host: Host, card: MluCard, enabled: bool) -> None:
    host.run(["cnmon", "set", "-c", str(card.index), "-smlu", "on" if enabled else "off"])


def parse(output: str) -> CnmonReport:
    table, has_processes, process_table = output.partition("Processes:")
    rows = [row for row in _rows(table) if len(row) > 1]
    banner = re.search(r"Driver +v(\S+)", table) or re.search(r"\| *On +v(\S+)", table)
    driver = find_version(banner[1]) if banner else None
    if driver is None or len(rows) < 2 or not rows[0][0].startswith("Card"):
        raise _not_understood("there is no driver version with a table of cards", output)
    if len(rows) % 2 or not has_processes:
        raise _not_understood("the table is cut short", " | ".join(rows[-1]))
    processes = _processes(process_table)
    cards = tuple(_card(rows[:2], rows[start : start + 2], processes) for start in range(2, len(rows), 2))
    return CnmonReport(driver, cards)


def _rows(text: str) -> list[Row]:
    lines = (line.strip() for line in text.splitlines())
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if re.match(r"\|[^=-]", line)]


def _card(headings: Sequence[Row], rows: Sequence[Row], processes: Sequence[tuple[int, str]]) -> MluCard:
    shown = " | ".join(cell for row in rows for cell in row)
    if [len(row) for row in rows] != [len(row) for row in headings]:
        raise _not_understood("a card's cells do not match the headings", shown)
    cells = dict(zip((*headings[0], *headings[1]), (*rows[0], *rows[1])))

    def under(heading: str, pattern: str) -> re.Match[str] | None:
        cell = next((cell for title, cell in cells.items() if heading in title.split()), None)
        found = None if cell is None else re.search(pattern, cell)
        if cell is not None and found is None:
            raise _not_understood(f"{cell!r} is not what is expected under {heading}", shown)
        return found

    identity = under("Card", r"^([0-9]+) +\S+ +(\S+)")
    memory = under("Memory-Usage", r"/ *([0-9]+) *MiB")
    address = under("Bus-Id", r"(?i)[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
    mode = under("Mode", rf"(?ai)^({'|'.join(CARD_MODES)})\s")
    if identity is None or memory is None:
        raise _not_understood("there is no Card or no Memory-Usage heading", " | ".join(cells))
    index = int(identity[1])
    return MluCard(
        index=index,
        model=identity[2],
        memory_mib=int(memory[1]),
        pci_address=address[0].lower() if address else None,
        mode=CARD_MODES[mode[1].lower()] if mode else None,
        processes=tuple(process for card, process in processes if card == index),
    )


def _processes(table: str) -> list[tuple[int, str]]:
    found = []
    for row in _rows(table):
        line = "|".join(row)
        # Only the program is kept: its arguments may hold a secret.
        process = re.match(r"([0-9]+) +\S+ +([0-9]+) +(\S+)", line)
        if process:
            found.append((int(process[1]), f"pid {process[2]} ({process[3].rpartition('/')[2]})"))
        elif line and not line.startswith(("Card", "No running processes")):
            raise _not_understood("a row under Processes has no card and pid", line[:20])
    return found


def _not_understood(why: str, text: str) -> FarfleetError:
    return Unsupported(
        f"its output is not understood: {why}, in {' '.join(text.split())[:200]!r}",
        where="cnmon",
        remedy="Run `cnmon` on the node. If the cards look healthy, report its output and version to farfleet.",
    )
