"""How closely `farfleet run` keeps to its plan.

    python benchmarks/runner.py [--repeats 1]

Sixteen real processes each sleep for the time that the manifest gives for the size they are planned on. The GPU is
simulated, and takes the time to create and destroy instances that the FAR authors measured. Each workload is scaled
twice: so that its tasks' times add up to a minute, and so that the batch takes a minute.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from planner_cases import Case

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from farfleet.simulator import SimulatedNode

MODELS = ("A30", "A100-40GB", "H100-80GB")
MINUTE = 60
ON_NODE = """
from farfleet.cli.main import main
from farfleet.simulator import SimulatedNode
with SimulatedNode("node").activate():
    main()
"""


def planned(manifest, model):
    return make_plan(parse_manifest(Document(manifest, "")).tasks, parse_gpu_list(f"{model}:1"), PlanOptions())


def scaled(manifest, factor):
    tasks = [
        {**task, "seconds": {size: round(seconds * factor, 3) for size, seconds in task["seconds"].items()}}
        for task in manifest["tasks"]
    ]
    return {**manifest, "tasks": tasks}


def measure(manifest, model):
    """Planning is deterministic, so each task can be told beforehand how long to sleep; that is checked."""
    lengths = {run.name: run.end - run.start for _, _, run in planned(manifest, model).runs()}
    tasks = [{**task, "command": ["sleep", f"{lengths[task['name']]:.3f}"]} for task in manifest["tasks"]]
    with tempfile.TemporaryDirectory() as folder:
        node = SimulatedNode.create(Path(folder, "node"), gpus=[model], delays=True)
        Path(folder, "tasks.json").write_text(json.dumps({**manifest, "tasks": tasks}))
        for arguments in (["run", "0", "tasks.json"], ["status", "--json"]):
            done = subprocess.run([sys.executable, "-c", ON_NODE, *arguments], cwd=folder, capture_output=True)
            assert done.returncode == 0, done.stderr
        assert node.layout(0) == []
    [batch] = json.loads(done.stdout)["batches"]
    assert all(abs(task["end"] - task["start"] - lengths[task["name"]]) < 1e-3 for task in batch["tasks"])
    return batch, sum(lengths.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    print("| GPU | Tasks' sum | Instances | Planned | Actual | Over |\n|---|---|---|---|---|---|")
    for model in arguments.models:
        manifest = Case({model: 1}, 16, "mixed", "wide").manifest()
        plan = planned(manifest, model)
        for total in (sum(run.end - run.start for _, _, run in plan.runs()), plan.makespan):
            for _ in range(arguments.repeats):
                batch, work = measure(scaled(manifest, MINUTE / total), model)
                expected, actual = batch["planned_seconds"], batch["actual_seconds"]
                cells = [model, f"{work:.0f} s", len(batch["actual"][0]["instances"]), f"{expected:.2f} s"]
                print("|", " | ".join(map(str, [*cells, f"{actual:.2f} s", f"{actual / expected - 1:+.1%}"])), "|")


if __name__ == "__main__":
    main()
