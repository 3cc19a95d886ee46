"""The agent as files: module_utils and its libraries. A node keeps it, compiled, under its digest."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..core.errors import Unsupported
from ..core.host import Host
from .bridge import AGENT_PACKAGE, AGENTS_DIR

INSTALLED_AGENT = f"{AGENTS_DIR}/current"
# Sent to nodes as source, so each must be pure Python that runs on 3.9.
LIBRARIES = {"pynvml": "nvidia-ml-py", "tomlkit": "tomlkit"}
# Earlier agents are kept, because a running batch may still use one.
KEPT_AGENTS = 5
MAIN = f"import sys\nfrom {AGENT_PACKAGE}.agent import main\nsys.exit(main(sys.argv[1:]))\n"


@cache
def files() -> dict[str, bytes]:
    sources = {"__main__.py": MAIN.encode(), **_package_files(Path(__file__).parents[1], AGENT_PACKAGE)}
    for library, distribution in LIBRARIES.items():
        spec = find_spec(library)
        if spec is None or spec.origin is None:
            raise Unsupported(
                f"the controller has no {library} to send to nodes", remedy=f"Run `pip install {distribution}`."
            )
        origin = Path(spec.origin)
        is_package = spec.submodule_search_locations is not None
        sources |= _package_files(origin.parent, library) if is_package else {origin.name: origin.read_bytes()}
    return dict(sorted(sources.items()))


@cache
def digest() -> str:
    contents = b"\0".join(name.encode() + b"\0" + content for name, content in files().items())
    return hashlib.sha256(contents).hexdigest()[:16]


def is_installed(host: Host) -> bool:
    return host.path(f"{INSTALLED_AGENT}/__main__.py").is_file()


def install(host: Host) -> None:
    """Make the running code the node's current agent. If this is killed, the earlier agent stays current."""
    host.require_writable()
    current, home = host.path(INSTALLED_AGENT), host.path(f"{AGENTS_DIR}/{digest()}")
    if home.is_dir() and current.resolve() == home.resolve():
        return
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent, prefix=".") as scratch:
        if not home.is_dir():
            _compile(Path(scratch, "agent"), home).rename(home)
        link = Path(scratch, "link")
        link.symlink_to(home.name)
        link.replace(current)
    os.utime(home)
    versions = sorted((path for path in home.parent.iterdir() if path != current), key=os.path.getmtime)
    for outdated in versions[:-KEPT_AGENTS]:
        shutil.rmtree(outdated)


def _compile(draft: Path, home: Path) -> Path:
    import compileall  # Slow to import, and needed once for each version.

    for name, content in files().items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(content)
    compileall.compile_dir(str(draft), ddir=str(home), quiet=2)
    return draft


def _package_files(folder: Path, name: str) -> dict[str, bytes]:
    return {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.py")}
