"""What a pool is asked to do: the part of `farfleet_reconcile` that all of its hosts share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..documents import Document
from ..manifest import Manifest, Task, parse_manifest, read_manifest
from ..planner.inputs import Options
from .stored import digest

SHARED_OPTIONS = ("workload", "name", "pool", "plan", "mode", "algorithm", "effort", "min_gain", "state")
DEFAULT_MIN_GAIN = 0.05


@dataclass(frozen=True)
class Workload:
    name: str
    tasks: tuple[Task, ...]
    options: Options
    min_gain: float = DEFAULT_MIN_GAIN

    @classmethod
    def load(
        cls,
        declaration: Mapping[str, Any],
        find_file: Callable[[str], Path],
        read: Callable[[Path], Manifest] = read_manifest,
    ) -> Workload:
        source = declaration["workload"]
        if isinstance(source, str):
            manifest, fallback_name = read(find_file(source)), Path(source).stem
        else:
            manifest, fallback_name = parse_manifest(Document(source, "farfleet_reconcile.workload")), "inline"
        options = Options(
            static=declaration.get("mode", "static") == "static",
            algorithm=declaration.get("algorithm", "best"),
            effort=float(declaration.get("effort", 1)),
        )
        name = declaration.get("name") or manifest.name or fallback_name
        return cls(name, manifest.tasks, options, declaration.get("min_gain", DEFAULT_MIN_GAIN))

    def basis(self, hosts: Sequence[str]) -> str:
        """Hash all that a plan depends on but the hardware. The order of tasks and hosts does not count."""
        tasks = {task.name: [task.seconds, task.memory_gb, task.cpus] for task in self.tasks}
        options = self.options
        return digest([self.name, tasks, options.static, options.algorithm, options.effort, sorted(hosts)])


def shared_key(declaration: Mapping[str, Any]) -> str:
    """Return a value that is equal for hosts that ask the same of their pool."""
    return digest([declaration.get(option) for option in SHARED_OPTIONS])
