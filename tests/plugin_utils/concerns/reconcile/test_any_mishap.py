"""Wrong times, hangs, kills, reboots, lost and replaced cards and edits, mixed at random.

The controller's planning, the runners and the tasks are real. What the tasks themselves write is the judge.
"""

import signal
from collections import Counter
from contextlib import suppress
from itertools import count
from random import Random
from typing import NamedTuple

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import processes
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu import cpulist
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.estimated import with_estimates
from tests.support.batches import eventually, is_running, kill

# A task hangs until it is told how to end. Its node is known by its PATH.
SCRIPT = """
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done < /proc/$$/status
note() { echo "$1 $NAME $EDIT $$ $FARFLEET_ATTEMPT $CUDA_VISIBLE_DEVICES ${PINNED:+$cpus}- $PATH" >> "$TRACE"; }
trap 'note end; exit 0' USR1
trap 'note fail; exit 1' USR2
sleep 600 &
note start
wait
"""


class Line(NamedTuple):
    what: str
    name: str
    edit: str
    pid: str
    token: str
    device: str
    cpus: str
    node: str

    @property
    def uses(self):
        return {self.device, *((self.node, cpu) for cpu in cpulist.parse(self.cpus.rstrip("-")))}


class Night:
    def __init__(self, pool, random):
        self.pool, self.random, self.numbers = pool, random, count()
        self.tasks, self.removed = {}, []
        for node in pool.nodes.values():
            # The driver then refuses to destroy an instance under a task.
            node.configure(count_real_processes=True, mig_uuids=random.choice(["fresh", "returning"]))
        for _ in range(8):
            self.add()

    @property
    def lines(self):
        return [Line(*words) for words in self.pool.trace.lines]

    def batches(self):
        found = [Batch(Host(node.root, read_only=True), "inline") for node in self.pool.nodes.values()]
        return [batch for batch in found if batch.refresh()]

    def under_way(self):
        """Return the tasks that can be told to end, each with its supervisor. Those with a timeout never end well."""
        supervisors = {each.token: each.supervisor for batch in self.batches() for each in batch.live_attempts()}
        started = (line for line in self.lines if line.what == "start" and not line.name.startswith("hung"))
        return [
            (line, supervisors[line.token]) for line in started if line.token in supervisors and is_running(line.pid)
        ]

    def guess(self):
        sizes = self.random.sample(["1g", "2g", "4g"], self.random.randint(1, 3))
        return {size: self.random.choice([0.01, 0.3, 500]) for size in sizes}

    def add(self):
        is_hung, is_pinned = self.random.random() < 0.1, self.random.random() < 0.6
        name = f"{'hung' if is_hung else 'task'}-{next(self.numbers)}"
        env = {"NAME": name, "EDIT": "0", "TRACE": str(self.pool.trace.path), "PINNED": "yes" * is_pinned}
        limits = {"retries": self.random.randint(0, 1)} | ({"timeout": 0.2} if is_hung else {})
        limits |= {"cpus": 1} if is_pinned else {}
        self.tasks[name] = {"name": name, "seconds": self.guess(), "command": SCRIPT, "env": env, **limits}

    def edit(self):
        name = self.random.choice(sorted(self.tasks))
        task, kind = self.tasks[name], self.random.choice(["add", "remove", "restore", "content", "times"])
        if kind == "remove" and len(self.tasks) > 1:
            self.removed.append(self.tasks.pop(name))
        elif kind == "restore" and self.removed:
            task = self.removed.pop()
            self.tasks[task["name"]] = task
        elif kind == "content":
            task["env"]["EDIT"] = str(next(self.numbers))
        elif kind == "times":
            task["seconds"] = self.guess()
        else:
            self.add()
        self.converge()

    def converge(self):
        pool = self.pool
        decision = pool.plan(list(self.tasks.values()), algorithm="far")
        pool.hand_over(with_estimates(decision, pool.workload, list(map(pool.member, pool.nodes))), start=True)

    def end_some(self, most=2, signals=(signal.SIGUSR1,) * 4 + (signal.SIGUSR2,)):
        """It waits for the supervisors: a power cut between a task's exit and the record of it repeats the task."""
        under_way = self.under_way()
        chosen = self.random.sample(under_way, min(most, len(under_way)))
        for line, _ in chosen:
            processes.send(int(line.pid), self.random.choice(signals))
        eventually(lambda: not any(supervisor.is_alive(supervisor.boot) for _, supervisor in chosen))

    def kill_supervisor(self):
        for _, supervisor in self.under_way()[-1:]:
            kill(supervisor)

    def kill_runner(self):
        if runner := self.random.choice(self.batches()).progress.runner:
            kill(runner)

    def reboot(self, change=lambda node: None):
        host = self.random.choice(sorted(self.pool.nodes))
        self.pool.cut_power(host)
        change(self.pool.nodes[host])
        self.pool.nodes[host].reboot()

    def replace_card(self):
        model = self.random.choice(["A30", "A100-40GB"])
        self.reboot(lambda node: node.plug_in(model, node.pci_address(self.random.randrange(2))))

    def lose_card(self):
        """It answers again after a reboot."""
        self.pool.nodes["a"].lose(0)

    def resume(self):
        """As systemd would, with no new plan."""
        for host in self.pool.nodes:
            self.pool.ask(host, "batch", {"action": "start"})

    def retry(self):
        with suppress(FarfleetError):
            self.pool.ask(self.random.choice(sorted(self.pool.nodes)), "batch", {"action": "retry"})

    def see_out(self):
        """Let every task end well that can, and return what the nodes report."""
        eventually(lambda: self.end_some(99, [signal.SIGUSR1]) or not any(b.progress.is_open for b in self.batches()))
        reports = (batch for host in self.pool.nodes for batch in self.pool.ask(host, "batch", {})["batches"])
        return sorted((task["name"], task["status"]) for batch in reports for task in batch["tasks"])

    def as_the_tasks_tell(self):
        ends = Counter((line.name, line.edit) for line in self.lines if line.what == "end")
        assert set(ends.values()) <= {1}
        return sorted(
            (name, "done" if ends[name, task["env"]["EDIT"]] else "failed") for name, task in self.tasks.items()
        )


def sharing(lines):
    """Yield the tasks that started on a device or core of one that had yet to end."""
    ending, live = {line.token for line in lines if line.what != "start"}, {}
    for line in lines:
        live.pop(line.token, None)
        if line.what == "start":
            yield from ((line, other) for other in live.values() if line.uses & other.uses)
            live.update({line.token: line} if line.token in ending else {})


@pytest.mark.parametrize("seed", range(4))
def test_every_task_ends_once_or_is_reported_as_failed(make, seed):
    night = Night(make("ab", ["A30", "A30"]), Random(seed))
    mishaps = [night.kill_supervisor, night.kill_runner, night.reboot, night.replace_card, night.lose_card]
    steps = [*mishaps, night.retry, *[night.edit, night.end_some] * 4, *[night.resume] * 2]
    steps += night.random.choices(mishaps, k=2)
    night.converge()
    eventually(night.under_way)

    for step in night.random.sample(steps, len(steps)):
        step()
    night.converge()
    assert night.see_out() == night.as_the_tasks_tell()

    # Nothing is stranded: whatever a mishap failed can be retried.
    for host in night.pool.nodes:
        night.pool.ask(host, "batch", {"action": "retry"})
    due = sorted((name, "failed" if name.startswith("hung") else "done") for name in night.tasks)
    assert night.see_out() == night.as_the_tasks_tell() == due
    assert list(sharing(night.lines)) == []
    assert not any(batch.held_gpus() for batch in night.batches())
    # The card that may be lost keeps its instances.
    assert [night.pool.nodes[host].layout(gpu) for host, gpu in [("a", 1), ("b", 0), ("b", 1)]] == [[]] * 3
