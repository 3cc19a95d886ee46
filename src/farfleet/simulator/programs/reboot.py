"""reboot. Unlike the real one, it returns once the node is up again, and does not end its caller."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .. import driver, faults
from ..codes import Refusal
from ..node import SimulatedNode


def main(argv: list[str], root: Path) -> int:
    argparse.ArgumentParser(prog="reboot (simulated)").parse_args(argv)
    node = SimulatedNode.at(root)
    try:
        faults.perform(node.store, "reboot", None, "", driver.require_privilege)
    except Refusal as refusal:
        print(f"Call to Reboot failed: {refusal}", file=sys.stderr)
        return 1
    node.reboot()
    return 0
