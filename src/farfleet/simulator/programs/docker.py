"""Stands in for `docker info --format '{{json .}}'`."""

from __future__ import annotations

import json
from pathlib import Path

from .. import engines
from . import fail


def main(argv: list[str], root: Path) -> int:
    if argv != ["info", "--format", "{{json .}}"]:
        return fail(f"docker: the stand-in does not know {argv}", 125)
    settings = engines.running_with(root, "docker")
    if not settings:
        print(json.dumps({"Runtimes": None, "ServerErrors": ["Cannot connect to the Docker daemon."]}))
        return 1
    info = {
        "ServerVersion": engines.options(root, "docker")["version"],
        "Runtimes": {"runc": {"path": "runc"}, **(settings["runtimes"] or {})},
        "DefaultRuntime": settings["default-runtime"],
        "ContainersRunning": len(engines.containers(root, "docker")),
        "LiveRestoreEnabled": settings.get("live-restore", False),
    }
    if engines.release(root, "docker") >= (25,):
        info["CDISpecDirs"] = ["/etc/cdi", "/var/run/cdi"] if settings["cdi"] else []
    print(json.dumps(info))
    return 0
