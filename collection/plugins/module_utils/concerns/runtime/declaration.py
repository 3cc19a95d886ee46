"""The options of the container_runtime module, as values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Optional

from ...core.json_value import JsonValue

NVIDIA_REPOSITORY = "https://nvidia.github.io/libnvidia-container"


@dataclass(frozen=True)
class Toolkit:
    # With the package revision: 1.17.8-1.
    version: str
    # None where the node's own package sources carry it.
    repository: str | None

    @classmethod
    def from_json(cls, options: Mapping[str, Any]) -> Toolkit:
        version, repository = options["version"], options.get("repository", NVIDIA_REPOSITORY)
        with_revision = version if "-" in version else f"{version}-1"
        return cls(with_revision, None if repository == "none" else repository.rstrip("/"))


@dataclass(frozen=True)
class DeclaredRuntime(JsonValue):
    present: bool
    engine: Optional[str] = None
    # None leaves the site's choice of default runtime alone.
    default: Optional[bool] = None
    cdi: bool = False
    cgroup_driver: Optional[str] = None
    toolkit: Optional[Toolkit] = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> DeclaredRuntime:
        if options.get("state") == "absent":
            return cls(present=False, engine=options.get("engine"))
        return cls.from_json({**options, "present": True})
