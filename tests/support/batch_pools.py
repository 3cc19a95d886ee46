"""A pool's batch, planned and run in process: the real planner and runner, on simulated nodes."""

import json
from dataclasses import asdict, replace

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.share import PoolPlan
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import service
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.batch import Batch
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import failure_in
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.plugin_utils.actions.reserving import reserve_through
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.sidelined import Sidelined
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.timed import plan_timed
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import (
    Workload,
    spec_of,
)
from farfleet.simulator import SimulatedNode
from tests.support.batches import Trace, eventually, kill_batches
from tests.support.pools import member_of


class Pool:
    def __init__(self, folder, hosts, gpus=("A30",)):
        self.nodes = {host: SimulatedNode.create(folder / host, gpus=gpus, systemd=False) for host in hosts}
        self.trace = Trace(folder)

    def task(self, name, seconds=None, gate=None, **fields):
        return {
            "name": name,
            "seconds": seconds or {"4g": 10},
            "command": self.trace.command(name, gate=gate),
            **fields,
        }

    def answer(self, host, name, options, check_mode=False, **policy):
        request = Request(name, json.loads(json.dumps(options)), Policy.from_json(policy))
        with self.nodes[host].activate():
            return json.loads(json.dumps(agent.handle(request, check_mode=check_mode)))

    def ask(self, *request, **options):
        if failure := failure_in(result := self.answer(*request, **options)):
            raise failure.as_error()
        return result

    def reserve(self, decision):
        def ask(hosts):
            return {host: self.answer(host, "reservation", decision.reservations[host].to_json()) for host in hosts}

        reserve_through(ask, decision.reservations)

    def plan(self, tasks, observe=None, filed=None, pulled=False, has_profiled=False, marked=(), **options):
        manifest = {"version": 1, "tasks": tasks, "services": options.pop("services", [])}
        declaration = {"workload": manifest, "mode": "run", "effort": 0.05, **options}
        self.workload = replace(Workload.load(declaration, None, pulled=pulled), has_profiled=has_profiled)
        members = [self.member(host) for host in observe or self.nodes if host not in marked]
        return plan_timed(
            self.workload,
            list(self.nodes),
            [each for each in members if not each.answer.failure],
            filed and PoolPlan.from_json(json.loads(json.dumps(filed.to_json()))),
            Sidelined([each for each in members if each.answer.failure], marked),
        )

    def member(self, host):
        answer = self.ask(host, "pool_member", {"nonce": "n", "profile": True}, check_mode=True)
        return member_of(host, answer, "inline", nonce="n")

    def specs(self, names):
        return {task.name: asdict(spec_of(task)) for task in self.workload.tasks if task.name in names}

    def hand_over(self, decision, only=None, start=False):
        """Return the hosts that changed."""
        self.reserve(decision)
        return [
            host
            for host, share in decision.shares.items()
            if host in (only or self.nodes)
            and self.ask(
                host, "reconcile", {"share": share.to_json(), "tasks": self.specs(share.task_names), "start": start}
            )["changed"]
        ]

    def run(self, tasks, **options):
        decision = self.plan(tasks, **options)
        changed = self.hand_over(decision)
        for host in decision.shares:
            with self.nodes[host].activate():
                service.run(Batch(Host.local(read_only=False), "inline"))
        return decision, changed

    def wait(self):
        for host in self.nodes:
            eventually(lambda host=host: all(b["state"] == "finished" for b in self.ask(host, "batch", {})["batches"]))

    def cut_power(self, host):
        kill_batches(self.nodes[host])

    @property
    def statuses(self):
        reports = (batch for host in self.nodes for batch in self.ask(host, "batch", {})["batches"])
        return {task["name"]: task["status"] for batch in reports for task in batch["tasks"]}


def hosts_of(decision):
    return {name: host for host, share in decision.shares.items() for name in share.task_names}
