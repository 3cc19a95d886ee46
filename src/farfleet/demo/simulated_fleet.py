"""The demo's fleet: a repository like a user's, with simulated nodes in .nodes/."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.node.info import describe_gpus
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file

from ..drawing.story import GpuRow
from ..simulator import SimulatedNode

TEMPLATE = Path(__file__).with_name("fleet")
GPU_COUNTS = {"gpu-01": 2, "gpu-02": 2, "gpu-03": 1, "gpu-04": 1}
JOB = "train.py"


@dataclass(frozen=True)
class SimulatedFleet:
    folder: Path

    @classmethod
    def create(cls, folder: Path) -> Self:
        # The files are made anew, as an installed copy's may be read-only.
        for source in filter(Path.is_file, TEMPLATE.rglob("*")):
            copy = folder / source.relative_to(TEMPLATE)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        for name, count in GPU_COUNTS.items():
            SimulatedNode.create(folder / ".nodes" / name, gpus=["H100-80GB"] * count, cores=1)
        (folder / ".gitignore").write_text(".nodes/\n")
        controls = shlex.join([sys.executable, "-P", "-m", f"{__package__}.controls"])
        (folder / "nodes").write_text(f'#!/bin/sh\ncd "$(dirname "$0")" && exec {controls} "$@"\n')
        (folder / "nodes").chmod(0o755)
        return cls(folder)

    def node(self, name: str) -> SimulatedNode:
        return SimulatedNode(self.folder / ".nodes" / name)

    @property
    def plan(self) -> Plan | None:
        stored = plan_file.read(self.folder / "plans/demo.json")
        return Plan.from_json(stored.to_json()) if stored else None

    def declare(self, profiles: dict[str, int]) -> None:
        """Edit the layout of the group `research`, as a user would."""
        variables = self.folder / "inventory/group_vars/research/farfleet.yml"
        counts = ", ".join(f"{profile}: {count}" for profile, count in profiles.items())
        variables.write_text(re.sub(r"profiles: .*", f"profiles: {{{counts}}}", variables.read_text()))

    def commit(self) -> None:
        """`farfleet diff` compares with the last commit. The user's Git settings, such as hooks, are kept out."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        git = ["git", "-c", "user.name=farfleet demo", "-c", "user.email=demo@example.com"]
        for words in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "--message=Declare the fleet"]):
            subprocess.run([*git, *words], cwd=self.folder, env=environment, stdout=subprocess.DEVNULL, check=True)

    def rows(self, *names: str) -> list[GpuRow]:
        """Read the nodes' GPUs through NVML, and label each planned instance with its service or tasks."""
        plan, rows = self.plan, []
        uses = {
            gpu.uuid: {str(each): each.service or "+".join(run.name for run in each.tasks) for each in gpu.layout}
            for gpu in (plan.gpus if plan else ())
        }
        for name in names or GPU_COUNTS:
            with self.node(name).activate():
                facts = describe_gpus(Host.local(read_only=True))
            rows += [GpuRow(f"{name} GPU {gpu['index']}", gpu, uses.get(gpu["uuid"], {})) for gpu in facts["gpus"]]
            rows += [GpuRow(f"{name} GPU {gpu['index']}", None, {}) for gpu in facts["lost_gpus"]]
        return rows
