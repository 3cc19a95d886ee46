"""Stands in for `ctr plugins ls`."""

from __future__ import annotations

from pathlib import Path

from .. import engines
from . import fail


def main(argv: list[str], root: Path) -> int:
    settings = engines.running_with(root, "containerd")
    if argv[-2:] != ["plugins", "ls"] or not settings:
        return fail("ctr: failed to dial containerd" if not settings else f"ctr: unknown {argv}")
    runtimes = settings["containerd"]["runtimes"]
    faulty = engines.options(root, "containerd")["fault"] == "cri_fails" and "nvidia" in runtimes
    works = settings["containerd"]["default_runtime_name"] in runtimes and not faulty
    print("TYPE                            ID           PLATFORMS      STATUS")
    # Healthy nodes also list plugins that failed, such as this one.
    print("io.containerd.snapshotter.v1    devmapper    linux/amd64    error")
    print(f"io.containerd.grpc.v1           cri          linux/amd64    {'ok' if works else 'error'}")
    return 0
