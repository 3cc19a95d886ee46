"""One shell script that submits the tasks to Slurm. What every such script shares is in sbatch.sh."""

import heapq
import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.resources import files

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from .environment import Environment
from .names import safe_name
from .planned import Exported, PlannedTask, PlannedWork, called, entries, fault

# Slurm sets it to the job's device.
RESERVED = ("CUDA_VISIBLE_DEVICES",)
# Between the two signals of a timeout, as in sbatch.sh.
GRACE_SECONDS = 5
# Slurm reads a time limit into 31 bits of seconds.
MAX_MINUTES = 2**31 // 60 - 1
MEMORY = "If Slurm gives a job all of a node's memory by default, set SBATCH_MEM_PER_NODE, or the jobs take turns."
HOW_TO_SET = "To set them, export again with --env-values, and `eval` what that prints."


class Sbatch:
    def faults(self, manifest: Manifest) -> Iterator[InvalidInput]:
        for task in entries([each for each in manifest.tasks if not each.command]):
            cause = "has no command" + (", and Slurm starts no image" if task.image else "")
            yield fault(task, cause, "Give it a `command` that the nodes can run.")
        if manifest.services and not manifest.tasks:
            cause = "cannot go to Slurm, which keeps no service running, and the manifest has no task"
            yield fault(manifest.services[0], cause, "Use `farfleet export kubernetes`.")

    def export(self, work: PlannedWork) -> Exported:
        environment = Environment.of(work.manifest.tasks, RESERVED)
        warnings = [*environment.warnings(), *_losses(work.manifest)]
        header = [f"Submits {counted(len(work.tasks), 'task')} to Slurm. Written by farfleet.", MEMORY]
        if environment.values:
            needs = f"script takes {environment.listed} from its environment."
            header += [f"The {needs}", HOW_TO_SET]
            warnings.append(f"the {needs} {HOW_TO_SET}")
        lines = [
            "#!/bin/sh",
            *(f"# {line}" for line in header),
            f"ff_folder={safe_name('farfleet', work.name)}",
            f"ff_keys='{' '.join(environment.values)}'",
            files(__package__).joinpath("sbatch.sh").read_text("utf-8"),
            *(_submission(each, environment.keys[each.task.name]) for each in _in_order_of_start(work)),
            "finish\n",
        ]
        return Exported("\n".join(lines), warnings)

    def env_values(self, work: PlannedWork) -> str:
        values = Environment.of(work.manifest.tasks, RESERVED).values
        return "".join(f"export {key}={shlex.quote(value)}\n" for key, value in values.items())


def _in_order_of_start(work: PlannedWork) -> list[PlannedTask]:
    """Each type's tasks go longest first, and the types take turns as their slices are expected to come free.

    Slurm holds back a job behind one that waits, even if that waits for another type.
    """
    free_at = defaultdict(list)
    for gpu, card in work.gpus:
        for instance in gpu.instances:
            if instance.tasks:
                free_at[card[instance.profile].gres_type].append(0.0)
    starts = {}
    for task, device, seconds in work.tasks:
        slices = free_at[device.gres_type]
        starts[task.name] = heapq.heapreplace(slices, slices[0] + seconds)
    return sorted(work.tasks, key=lambda each: starts[each.task.name])


def _submission(planned: PlannedTask, keys: Mapping[str, str]) -> str:
    task = planned.task
    options = [f"--job-name={shlex.quote(task.name)}", f"--gres=gpu:{planned.device.gres_type}:1"]
    settings = [f"dir={_directory(task.dir)}"] if task.dir else []
    if task.cpus:
        options.append(f"--cpus-per-task={task.cpus}")
    if task.timeout:
        # Slurm's limit is in minutes and covers all attempts, so the job times each attempt itself.
        minutes = math.ceil((task.timeout + GRACE_SECONDS) * (task.retries + 1) / 60)
        options.append(f"--time={min(minutes, MAX_MINUTES)}")
        settings.append(f"timeout={task.timeout:.15g}")
    if task.retries:
        settings.append(f"retries={task.retries}")
    settings += [f"env={variable}" + ("" if key == variable else f":{key}") for variable, key in keys.items()]
    # sbatch drops a lone colon, even from a script's arguments.
    command = shlex.join(f":{word}" if set(word) == {":"} else word for word in task.command)
    return " ".join(["submit", safe_name(task.name), *options, '"$ff_task"', *settings, "--", command])


def _directory(path: str) -> str:
    if f"{path}/".startswith("~/"):
        return '"$HOME"' + shlex.quote(path[1:] or "/")
    # With the dot, `cd` neither searches CDPATH nor sees an option.
    return shlex.quote(path if path.startswith("/") else f"./{path}")


def _losses(manifest: Manifest) -> Iterator[str]:
    if manifest.services:
        named = some([called(each) for each in manifest.services], 3)
        yield f"Slurm keeps no service running, so this leaves out {named}. Jobs may take services' slices."
    if names := [called(each) for each in entries([task for task in manifest.tasks if task.image])]:
        yield f"`image` is left out, so the node itself runs the command of {some(names, 3)}."
    if names := [called(each) for each in entries([task for task in manifest.tasks if task.user])]:
        yield f"`user` is left out, so whoever submits the script runs {some(names, 3)}."
