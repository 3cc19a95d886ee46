"""reboot. Unlike the real one, it returns once the node is up again, and does not end its caller."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import driver, faults
from ..codes import Refusal
from ..node import SimulatedNode
from . import fail


def main(argv: list[str], root: Path) -> int:
    argparse.ArgumentParser(prog="reboot (simulated)").parse_args(argv)
    node = SimulatedNode.at(root)
    try:
        faults.perform(node.store, "reboot", None, "", driver.require_privilege)
    except Refusal as refusal:
        return fail(f"Call to Reboot failed: {refusal}")
    node.reboot()
    return 0
