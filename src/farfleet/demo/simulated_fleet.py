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
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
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
    # Whether each edit is committed, so that `farfleet diff` and `farfleet history` have commits to name.
    uses_git: bool = False

    @classmethod
    def create(cls, folder: Path, *, uses_git: bool = False) -> Self:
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
        fleet = cls(folder, uses_git)
        fleet._commit("Declare the fleet")
        return fleet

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
        self._commit(f"Ask for {counts}")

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
        return sorted(rows, key=lambda row: row.name)

    def _commit(self, message: str) -> None:
        """The user's Git settings, such as hooks, are kept out."""
        if not self.uses_git:
            return
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        settings = ("user.name=farfleet demo", "user.email=demo@example.com", "init.defaultBranch=main")
        git = ["git", *(word for setting in settings for word in ("-c", setting))]
        for words in (["init"], ["add", "--all"], ["commit", f"--message={message}"]):
            done = subprocess.run([*git, *words], cwd=self.folder, env=environment, capture_output=True, text=True)
            if done.returncode:
                remedy = "Put that right, or run the demo without --keep."
                raise FarfleetError(f"Git says: {done.stderr.strip()}", where=str(self.folder), remedy=remedy)
