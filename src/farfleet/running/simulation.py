"""`--simulate`: a simulated node in a temporary folder, which lasts for one command.

While the node is active, NVML, the programs on PATH and every path of a node are the simulator's. So the journal and
the measured times are written into the temporary folder too, and are deleted with it.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, NodeFault
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu, GpuModel
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import OFFLINE, parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import ranges

from ..simulator import SimulatedNode
from . import cleanup
from .machine import Machine
from .narration import Narrator
from .taskfile import TaskFile

OPTION = "--simulate"
MOST_GPUS = 16
# The simulator's only card without MIG. It stands in for any other, under that one's name and memory.
_WITHOUT_MIG = "L4"
# A task's `env` cannot change these, nor CUDA_VISIBLE_DEVICES, which the runner sets to a simulated device's UUID.
_FIXED_VARIABLES = {"FARFLEET_SIMULATED": "1", "NVIDIA_VISIBLE_DEVICES": "void"}


class SimulatedMachine(Machine):
    """Make it before the node is activated, because it takes the tasks' user and PATH from the real machine."""

    is_simulated = True

    def __init__(self, models: Sequence[GpuModel]) -> None:
        super().__init__()
        self._models = models
        # Activating the node replaces these two. The tasks need the user's own.
        self._own_variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "FARFLEET_ROOT": os.environ.get("FARFLEET_ROOT", ""),
        }

    def gpus(self, text: str) -> list[Gpu]:
        try:
            found = super().gpus(text)
        except NodeFault as error:
            count = len(self._models)
            cause = f"the simulated machine has only GPU{'s' * (count > 1)} {ranges(range(count))}"
            remedy = f"Name GPUs by those indices or as `all`, or give {OPTION} more of them."
            raise InvalidInput(cause, where=f"GPUS {text!r:.80}", remedy=remedy) from error
        return [gpu if gpu.mig_capable else replace(gpu, model=self._models[gpu.index]) for gpu in found]

    def tasks(self, path: Path) -> TaskFile:
        source = super().tasks(path)
        require_none(
            InvalidInput(
                f"task {task.name!r} has an `image`, and a simulated run starts no container",
                where=task.where(),
                remedy="To simulate it, replace its `image` with a `command`, such as `sleep 3`.",
            )
            for task in source.tasks
            if task.image
        )
        specs = {
            name: replace(spec, env={**self._own_variables, **spec.env, **_FIXED_VARIABLES})
            for name, spec in source.specs.items()
        }
        return replace(source, specs=specs)


@contextmanager
def simulated_machine(gpu_list: str, narrator: Narrator) -> Iterator[Machine]:
    machine = SimulatedMachine(models := _models(gpu_list))
    gpus = [model.key if model.profiles else _WITHOUT_MIG for model in models]
    # Tasks are pinned to real CPUs, so each of those has to be a core of the node.
    cores = max(os.sched_getaffinity(0)) + 1
    with cleanup.temporary_node_folder() as folder:
        node = SimulatedNode.create(folder, gpus, numa_nodes=1, cores=cores, threads=1, systemd=False, delays=True)
        earlier_threads = set(threading.enumerate())
        with node.activate():
            try:
                narrator.info("The GPUs are simulated. The tasks really run, but CUDA shows them no GPU")
                narrator.info("Stop with Ctrl-C: `farfleet status`, `cancel` and `retry` act only on real runs")
                yield machine
            finally:
                cleanup.end_tasks(folder)
                # After an error a thread may still be changing a card. It must not go on with the real NVML.
                for thread in set(threading.enumerate()) - earlier_threads:
                    thread.join()


def _models(gpu_list: str) -> list[GpuModel]:
    try:
        gpus = parse_gpu_list(gpu_list, limit=MOST_GPUS)
    except InvalidInput as error:
        error.where = OPTION
        raise
    if any(gpu.node != OFFLINE for gpu in gpus):
        remedy = "Give one machine's GPUs, such as H100-80GB:8. `farfleet plan --gpus` plans for several nodes."
        raise InvalidInput(
            "NODESxGPUS describes a pool, and this command uses one machine", where=OPTION, remedy=remedy
        )
    return [gpu.model for gpu in gpus]
