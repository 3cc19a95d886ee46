"""Runs first in every Python process of a simulated node, so it imports as little as it can."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def search_path(folder: str, root: str, inherited: str) -> str:
    """A node has only its own programs, unless it is a real host."""
    own = os.path.join(folder, "bin")
    if root != "/":
        return own
    return inherited if own in inherited.split(os.pathsep) else os.pathsep.join((own, inherited))


class _CtypesWatcher:
    """Installs the stand-in NVML once ctypes is imported, so that processes without ctypes start quickly."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "ctypes":
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec = find_spec(name)
        sys.meta_path.insert(0, self)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: "ModuleType") -> None:
            execute(module)
            self._hook(module)

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec

    def _hook(self, ctypes: "ModuleType") -> None:
        earlier = ctypes.CDLL.__init__

        def load(library: object, name: object, *arguments: object, **options: object) -> None:
            if "libnvidia-ml" not in str(name):
                return earlier(library, name, *arguments, **options)  # type: ignore[no-any-return]
            from pathlib import Path

            from farfleet.simulator.nvml.library import install

            ctypes.CDLL.__init__ = earlier
            install(Path(self._folder))
            ctypes.CDLL.__init__(library, name, *arguments, **options)

        ctypes.CDLL.__init__ = load


def start(folder: str, root: str) -> None:
    # Python reads a virtual environment's .pth files twice.
    if any(isinstance(finder, _CtypesWatcher) for finder in sys.meta_path):
        return
    os.environ["FARFLEET_ROOT"] = root
    os.environ["PATH"] = search_path(folder, root, os.environ.get("PATH", os.defpath))
    sys.meta_path.insert(0, _CtypesWatcher(folder))
    if root != "/":
        # A simulated power cut loses nothing that was written, so waiting for the disk would gain nothing.
        os.fsync = lambda fd: None
