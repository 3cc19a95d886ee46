"""modprobe, for NVIDIA's kernel modules."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from .. import driver, faults, machine
from ..codes import Refusal
from ..node import SimulatedNode
from ..state import State
from . import fail


def main(argv: list[str], root: Path) -> int:
    parser = argparse.ArgumentParser(prog="modprobe (simulated)")
    parser.add_argument("-r", "--remove", action="store_true")
    parser.add_argument("-a", "--all", action="store_true")
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args(argv)
    # Otherwise the words after the first are the module's parameters.
    names = arguments.names if arguments.remove or arguments.all else arguments.names[:1]
    return max(change(root, "modprobe", name, remove=arguments.remove) for name in names)


def change(root: Path, program: str, name: str, *, remove: bool) -> int:
    store, module = SimulatedNode.at(root).store, name.replace("-", "_")

    def unload(state: State, module: str) -> None:
        machine.unload_module(state, module, nvml_is_open=machine.nvml_is_open(store))

    def effect(state: State) -> None:
        driver.require_privilege(state)
        if not remove:
            machine.load_module(state, module)
        elif program == "rmmod" or module not in machine.MODULES:
            unload(state, module)
        elif module in state["modules"]:
            unload(state, module)
            # Unlike rmmod, modprobe goes on to the modules that nothing needs any more.
            with suppress(Refusal):
                needed = machine.MODULES[module]
                while needed:
                    unload(state, needed)
                    needed = machine.MODULES[needed]

    try:
        faults.perform(store, "rmmod" if remove else "modprobe", None, module, effect)
    except Refusal as refusal:
        return fail(f"{program}: {'ERROR' if program == 'rmmod' else 'FATAL'}: {refusal}")
    return 0
