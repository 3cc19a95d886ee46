"""How fast a batch ends when its estimates are wrong or missing.

    python benchmarks/dispatch.py [wrong] [--cases FILE... --only NAME...] [--seeds 3]
    python benchmarks/dispatch.py true | untimed | latency | real

wrong    Each task's true times are its estimates times one log-normal factor, with sigma 0.3. Makespans are divided
         by that of a plan made from the true times.
true     The estimates are right, but each task takes up to 0.1 s more to start.
untimed  The tasks have no times. The baseline is one queue over 1g instances. It takes the tasks in the order that
         they were dispatched, since it is luck whether a long one comes last.
real     As `wrong`, with 200 real processes under `farfleet run` on 8 simulated H100s.
latency  As `real`, with 2,056 tasks. It prints the processor time of the runner's decisions.

The first three run the runner's decision in virtual time, with the measured times to create and destroy instances.
A file of cases is a JSON list of objects with `name`, `gpus` (counts by model) and a manifest's `tasks`.
"""

import argparse
import hashlib
import heapq
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import geometric_mean, median

from planner_cases import Case
from runner import ON_NODE
from virtual_node import VirtualNode

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Plan
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Task, parse_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import ANY_MODEL
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.estimates import estimates_for
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import Delays, PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from farfleet.simulator import SimulatedNode

SIGMA, JITTER = 0.3, 0.1
INSTANT = Delays(1e-4, 1e-4)
NODE = Case({"H100-80GB": 8}, 200)
CASES = [
    Case({"A100-40GB": 8}, 60),
    NODE,
    Case({"A30": 1}, 16, "mixed", "wide"),
    Case({"A100-40GB": 1}, 20, "poor", "wide"),
    Case({"A100-40GB": 1}, 20, "good", "narrow"),
    Case({"H100-80GB": 1}, 35, "mixed", "wide"),
]
# Takes a task's name and its time on each size, and sleeps for the size that the journal says it was started on.
SLEEPER = r"""
cd "$FARFLEET_ROOT"/var/lib/farfleet/batches
size=$(sed -n "s/.*\"name\": \"$0\", \"token.*\"\([0-9]g\)\..*/\1/p" */journal.jsonl)
for each; do [ "${each%=*}" = "$size" ] && exec sleep "${each#*=}"; done; exit 1
"""
# Notes the processor time of each decision, with that of reading the situation and of any garbage collection.
TIMING = """
import time
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.loop import Runner
def timed(runner, steer=Runner._steer, log=open({log!r}, "a", buffering=1)):
    began = time.thread_time()
    steer(runner)
    print(time.thread_time() - began, file=log)
Runner._steer = timed
"""


class Workload:
    def __init__(self, name, gpus, entries, cache=None):
        self.name, self.cache = name, cache
        listed = parse_gpu_list(",".join(f"{model}:{count}" for model, count in gpus.items()))
        self.gpus = [replace(gpu, uuid=f"GPU-{at}") for at, gpu in enumerate(listed)]
        self.tasks = parse_manifest(Document({"version": 1, "tasks": entries}, name)).tasks

    @classmethod
    def generated(cls, case, cache=None):
        name = f"{case.gpu_option}, {case.tasks} {case.scaling} {case.spread}"
        return cls(name, case.gpus, case.manifest()["tasks"], cache)

    def drop_delays(self):
        self.gpus = [replace(gpu, delays={each.name: INSTANT for each in gpu.model.profiles}) for gpu in self.gpus]

    def plan(self, tasks):
        key = repr([[(task.name, task.seconds) for task in tasks], self.gpus])
        path = self.cache and self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if path and path.exists():
            return Plan.from_json(json.loads(path.read_text()))
        plan = make_plan(tasks, self.gpus, PlanOptions())
        if path:
            path.write_text(json.dumps(plan.to_json()))
        return plan

    def drawn(self, seed):
        """Return the tasks with their true times."""
        random = Random(seed)
        return [scaled(task, random.lognormvariate(0, SIGMA)) for task in self.tasks]

    def node(self, plan, believed, true, more=lambda: 0.0, **options):
        truth = estimates_for(true, self.gpus).tasks

        def seconds(name, model, profile):
            return truth[name].seconds[model][profile] + more()

        return VirtualNode(plan.gpus, estimates_for(believed, self.gpus), seconds, **options)


def scaled(task, factor):
    seconds = {model: {size: each * factor for size, each in own.items()} for model, own in task.seconds.items()}
    return replace(task, seconds=seconds)


def table(headings, rows):
    print("|", " | ".join(["Case", *headings]), "|\n" + "|---" * (len(headings) + 1) + "|")
    figures = []
    for name, draws in rows:
        figures.append([geometric_mean(column) for column in zip(*draws, strict=True)])
        print("|", " | ".join([name, *(f"{each:.3f}" for each in figures[-1])]), "|", flush=True)
    print("| Geometric mean |", " | ".join(f"{geometric_mean(each):.3f}" for each in zip(*figures, strict=True)), "|")


def wrong(workload, seeds):
    plan = workload.plan(workload.tasks)
    for true in map(workload.drawn, seeds):
        nodes = (workload.node(plan, workload.tasks, true, follows_plan=each) for each in (True, False))
        hindsight = workload.plan(true).makespan
        yield [node.run() / hindsight for node in nodes]


def right(workload, seeds):
    plan = workload.plan(workload.tasks)
    for random in map(Random, seeds):
        node = workload.node(plan, workload.tasks, workload.tasks, lambda random=random: random.uniform(0, JITTER))
        yield [node.run() / plan.makespan]


def untimed(workload, seeds):
    """As unrelated tasks, and as one sweep, whose tasks all have the times of one of the case's."""
    for seed in seeds:
        true = workload.drawn(seed)
        model, random = true[seed % len(true)], Random(seed)
        alike = [replace(scaled(model, random.lognormvariate(0, 0.1)), name=task.name) for task in true]
        ratios = []
        for tasks, sweep in ((true, None), (alike, "sweep")):
            guessed = with_guesses([Task(task.name, sweep=sweep) for task in tasks], workload.gpus)
            node = workload.node(workload.plan(guessed), guessed, tasks)
            took, starts = node.run(), {span.name: span.start for span in node.ended}
            ratios.append(took / queued(workload, sorted(tasks, key=lambda task: starts[task.name])))
        yield ratios


def queued(workload, tasks):
    """Return the makespan of one queue over the smallest instances, which each GPU makes one after another."""
    free = []
    for gpu in workload.gpus:
        smallest = gpu.model.profiles[0]
        free += [((at + 1) * gpu.delays_of(smallest).create, gpu.model.key) for at in range(smallest.max_count)]
    heapq.heapify(free)
    for task in tasks:
        start, model = free[0]
        heapq.heapreplace(free, (start + (task.seconds.get(model) or task.seconds[ANY_MODEL])["1g"], model))
    return max(free)[0]


def latency(seconds, cache):
    with tempfile.NamedTemporaryFile("r") as log:
        real(replace(NODE, tasks=2056), 0, seconds, cache, TIMING.format(log=log.name))
        times = [float(line) * 1000 for line in log]
    for label, own in (("The first 100 decisions", sorted(times[:100])), (f"All {len(times)}", sorted(times))):
        usual = own[len(own) * 99 // 100 - 1]
        print(f"{label}: median {median(own):.1f} ms, 99% within {usual:.1f} ms, longest {own[-1]:.1f} ms")


def real(case, seed, seconds, cache, prelude=""):
    workload = Workload.generated(case, cache)
    factor = seconds / workload.plan(workload.tasks).makespan
    workload.tasks = [scaled(task, factor) for task in workload.tasks]
    true = workload.drawn(seed)
    entries = [
        {
            "name": task.name,
            "seconds": task.seconds[ANY_MODEL],
            "command": [
                "sh",
                "-c",
                SLEEPER,
                task.name,
                *(f"{size}={each:.3f}" for size, each in own.seconds[ANY_MODEL].items()),
            ],
        }
        for task, own in zip(workload.tasks, true, strict=True)
    ]
    hindsight = workload.plan(true).makespan
    with tempfile.TemporaryDirectory() as folder:
        SimulatedNode.create(Path(folder, "node"), gpus=[gpu.model.key for gpu in workload.gpus], delays=True)
        Path(folder, "tasks.json").write_text(json.dumps({"version": 1, "tasks": entries}))
        for arguments in (["run", "all", "tasks.json"], ["status", "--json"]):
            command = [sys.executable, "-c", prelude + ON_NODE, *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True)
            assert done.returncode == 0, done.stderr
    [batch] = json.loads(done.stdout)["batches"]
    assert [(task["status"], task["attempts"]) for task in batch["tasks"]] == [("done", 1)] * len(entries)
    actual, virtual = batch["actual_seconds"], workload.node(workload.plan(workload.tasks), workload.tasks, true).run()
    print(f"seed {seed}: planned {batch['planned_seconds']:.1f} s, hindsight {hindsight:.1f} s, actual {actual:.1f} s")
    print(f"{actual / hindsight:.3f} of hindsight ({virtual / hindsight:.3f} in virtual time)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", nargs="?", choices=["wrong", "true", "untimed", "latency", "real"], default="wrong")
    parser.add_argument("--cases", nargs="+", type=Path, help="files of cases, in place of the generated ones")
    parser.add_argument("--only", nargs="+", help="the names of the cases to take from those files")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-delays", action="store_true", help="create and destroy instances at once")
    parser.add_argument("--seconds", type=float, default=90, help="the planned length of a real batch")
    parser.add_argument("--cache", type=Path, help="a folder to keep plans in; empty it when the planner changes")
    arguments = parser.parse_args()
    seeds, cache = range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments.cache
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    if arguments.mode == "latency":
        latency(arguments.seconds, cache)
    elif arguments.mode == "real":
        for seed in seeds:
            real(NODE, seed, arguments.seconds, cache)
    else:
        filed = {case["name"]: case for path in arguments.cases or () for case in json.loads(path.read_text())}
        workloads = [
            Workload(name, filed[name]["gpus"], filed[name]["tasks"], cache) for name in arguments.only or filed
        ]
        measure, headings = {
            "wrong": (wrong, ["Following the plan", "Dispatching"]),
            "true": (right, ["Over the plan"]),
            "untimed": (untimed, ["Unrelated tasks", "A sweep"]),
        }[arguments.mode]
        workloads = workloads or [Workload.generated(case, cache) for case in CASES]
        if arguments.no_delays:
            for workload in workloads:
                workload.drop_delays()
        table(headings, ((each.name, measure(each, seeds)) for each in workloads))


if __name__ == "__main__":
    main()
