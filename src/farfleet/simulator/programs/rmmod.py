"""rmmod, for NVIDIA's kernel modules."""

from __future__ import annotations

import argparse
from pathlib import Path

from .modprobe import change


def main(argv: list[str], root: Path) -> int:
    parser = argparse.ArgumentParser(prog="rmmod (simulated)")
    parser.add_argument("names", nargs="+")
    return max(change(root, "rmmod", name, remove=True) for name in parser.parse_args(argv).names)
