"""A batch on a simulated node, with real processes, driven through the node's own requests."""

import json
import os
import signal
import time
from dataclasses import asdict
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.estimates import (
    Estimate,
    Estimates,
    Size,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Makespans, Place, Plan
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import processes, service
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch, batches
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.specs import TaskSpec
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS

WORKLOAD = "night"


def eventually(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def is_running(pid):
    return processes.ProcessId.of(int(pid), "").is_alive("")


def kill_batches(node):
    """End what a node's journals list, as a power cut would."""
    for batch in batches(Host(node.root, read_only=True)):
        if batch.has_runner and batch.progress.runner.pid != os.getpid():
            kill(batch.progress.runner)
        for attempt in batch.refresh().running.values():
            kill(attempt.supervisor)
            processes.end_all(lambda token=attempt.token: processes.marked(token), grace=0)


def fork_runners(monkeypatch):
    """Have runners start as copies of this process. Storing and starting the agent takes far longer than most tests."""

    def detach(batch, command):
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    # Those that are open include the node's lock.
                    os.closerange(3, 1024)
                    os.setsid()
                    service.main(command[-1:])
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    monkeypatch.setattr(service, "_detach", detach)
    monkeypatch.setattr(service.bundle, "install", lambda host: None)


def kill(process):
    if process.is_alive(process.boot):
        os.kill(process.pid, signal.SIGKILL)
        eventually(lambda: not process.is_alive(process.boot))


class Trace:
    """Tasks write when they start and end. One with a gate goes on until the test opens it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.path = self.folder / "trace"

    def command(self, name, body="true", gate=None):
        note = f'echo {{}} {name} "$CUDA_VISIBLE_DEVICES" $$ >> {self.path}'
        waits = f"until [ -e {self.folder}/gate-{gate} ]; do sleep 0.05; done; " if gate else ""
        return ["sh", "-c", f"{note.format('start')}; {waits}{body} || exit; {note.format('end')}"]

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    @property
    def lines(self):
        return [line.split() for line in self.path.read_text().splitlines()] if self.path.exists() else []

    @property
    def started(self):
        return [name for what, name, *_ in self.lines if what == "start"]

    @property
    def ended(self):
        return [name for what, name, *_ in self.lines if what == "end"]

    def await_start(self, name, times=1):
        """Return the task's pid."""
        eventually(lambda: self.started.count(name) >= times)
        return int([line for line in self.lines if line[:2] == ["start", name]][-1][3])


class NodeBatch:
    """A layout is a list of (placement, task names) in the order of creation, or such lists by GPU."""

    def __init__(self, node, folder, workload=WORKLOAD):
        self.node, self.trace, self.workload = node, Trace(folder), workload

    def ask(self, name, options, check_mode=False, **policy):
        options = json.loads(json.dumps(options))
        return json.loads(
            json.dumps(agent.handle(Request(name, options, Policy.from_json(policy)), check_mode=check_mode))
        )

    def hand_over(self, layout, tasks=None, *, start=False, earlier=None, check_mode=False, policy=None, **options):
        """`tasks` has TaskSpec fields by name; one with no command traces itself.

        The option `times` has each task's seconds by profile, and `work` is the stamp of the tasks.
        """
        by_gpu = layout if isinstance(layout, dict) else {0: layout}
        names = [*(earlier or ()), *(name for each in by_gpu.values() for _, names in each for name in names)]
        specs = {name: {"command": self.trace.command(name), **(tasks or {}).get(name, {})} for name in names}
        places = {name: self._place(0, at) for name, at in (earlier or {}).items()}
        share = {
            **Plan(False, "best", 0.0, Makespans(), ()).to_json(),
            "workload": self.workload,
            "inputs": "0",
            "hosts": {"node": {"basis": "", "hardware": "", "work": options.pop("work", ""), "earlier": places}},
            "gpus": [self._gpu(index, instances) for index, instances in by_gpu.items()],
            "estimates": self._estimates(options.pop("times", None) or {}).to_json(),
        }
        options |= {"share": share, "tasks": {name: asdict(TaskSpec(**fields)) for name, fields in specs.items()}}
        return self.ask("reconcile", {**options, "start": start}, check_mode, **policy or {})

    def run(self, layout=None, tasks=None, **options):
        """Run the batch to its end in this process, and return its tasks by name."""
        if layout:
            result = self.hand_over(layout, tasks, **options)
            assert not result.get("failed"), result["msg"]
        service.run(self.batch)
        return self.tasks

    def act(self, action, **options):
        return self.ask("batch", {"action": action, "name": self.workload, **options})

    def wait(self):
        eventually(lambda: self.status["state"] == "finished")
        return self.tasks

    @property
    def batch(self):
        batch = Batch(Host.local(read_only=False), self.workload)
        batch.refresh()
        return batch

    @property
    def status(self):
        return self.act("status", charts=True)["batches"][0]

    @property
    def tasks(self):
        return {task["name"]: task for task in self.status["tasks"]}

    @property
    def statuses(self):
        return {name: task["status"] for name, task in self.tasks.items()}

    def _estimates(self, times):
        sizes = {
            model: tuple(
                Size(each.name, each.memory_slices, each.starts, each.max_count, 0.01, 0.01)
                for each in MODELS[model].profiles
                if any(each.name in own for own in times.values())
            )
            for model in self.node.models
            if times
        }
        return Estimates({name: Estimate(dict.fromkeys(sizes, own)) for name, own in times.items()}, sizes)

    def _place(self, index, placement):
        name, _, start = placement.partition("@")
        spans = {each.name: each.memory_slices for each in MODELS[self.node.models[index]].profiles}
        return [self.node.gpu_uuid(index), name, int(start or 0), spans.get(name, 1)]

    def _gpu(self, index, instances):
        planned = [
            {
                **Place(*self._place(index, placement))._asdict(),
                **{"create_at": at, "ready_at": at if names else None, "destroy_at": None, "gone_at": None},
                "tasks": [{"name": name, "start": at, "end": at + 1} for name in names],
            }
            for at, (placement, names) in enumerate(instances)
        ]
        identity = {"node": "node", "index": index, "model": self.node.models[index], "uuid": self.node.gpu_uuid(index)}
        return {**identity, "slices": 8, "instances": planned}
