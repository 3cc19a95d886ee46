"""Makes the running process one of a simulated node's: its environment, its Python and its NVML library."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .nvml.library import install


@contextmanager
def activated(folder: Path, python: Path, environment: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in environment.items():
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        stack.callback(setattr, sys, "executable", sys.executable)
        sys.executable = str(python)
        stack.callback(_swap_pynvml_library, *_swap_pynvml_library(None, {}, 0))
        stack.callback(install(folder))
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _swap_pynvml_library(*replacement: Any) -> tuple[Any, ...]:
    """pynvml keeps its library for the life of the process. Replace that state, and return the old one."""
    names = ("nvmlLib", "_nvmlGetFunctionPointer_cache", "_nvmlLib_refcount")
    if "pynvml" not in sys.modules:
        return None, {}, 0
    memory = vars(sys.modules["pynvml"])
    earlier = tuple(memory[name] for name in names)
    memory.update(zip(names, replacement))
    return earlier
