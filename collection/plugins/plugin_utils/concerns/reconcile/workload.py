"""What a pool is asked to do: the part of `farfleet_reconcile` that all of its hosts share."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from ....module_utils.concerns.reconcile.plans.share import Share
from ....module_utils.concerns.reconcile.runner.specs import TaskSpec
from ....module_utils.core.errors import InvalidInput
from ...inputs.documents import Document
from ...inputs.manifest import Manifest, Service, Task, parse_manifest, read_manifest
from ...inputs.schemas import require_none
from ...planner.inputs import PlanOptions

DEFAULT_MIN_GAIN = 0.05


@dataclass(frozen=True)
class Workload:
    name: str
    tasks: tuple[Task, ...]
    options: PlanOptions
    min_gain: float = DEFAULT_MIN_GAIN
    # Whether tasks that have no times may be run to measure them, and whether this run has done that.
    profile: bool = False
    has_profiled: bool = False
    # Each node runs the playbook for itself.
    pulled: bool = False
    services: tuple[Service, ...] = ()

    @classmethod
    def load(
        cls,
        declaration: Mapping[str, Any],
        find_file: Callable[[str], Path],
        read: Callable[[Path], Manifest] = read_manifest,
        *,
        pulled: bool = False,
    ) -> Workload:
        source = declaration["workload"]
        if isinstance(source, str):
            manifest, fallback_name = read(find_file(source)), Path(source).stem
        else:
            manifest, fallback_name = parse_manifest(Document(source, "farfleet_reconcile.workload")), "inline"
        options = PlanOptions(
            static=declaration.get("mode", "static") == "static",
            algorithm=declaration.get("algorithm", "best"),
            effort=float(declaration.get("effort", 1)),
            fewest_gpus=declaration.get("prefer") == "fewest_gpus",
        )
        name = declaration.get("name") or manifest.name or fallback_name
        min_gain, profile = declaration.get("min_gain", DEFAULT_MIN_GAIN), declaration.get("profile", False)
        workload = cls(name, manifest.tasks, options, min_gain, profile, pulled=pulled, services=manifest.services)
        if declaration.get("state") != "absent":
            require_none(unrunnable(list(filter(workload.executes, workload.tasks)), needs_user=pulled))
        return workload

    def executes(self, task: Task) -> bool:
        return not self.options.static or (self.profile and needs_trials(task))

    def rests_on_guesses(self, shares: Iterable[Share]) -> bool:
        """A share's figures are those of its whole pool, so they count only if it has a task without times itself."""
        untimed = {task.name for task in self.tasks if not task.has_fixed_times}
        return any(share.figures.guessed and not untimed.isdisjoint(share.task_names) for share in shares)

    def planned_hosts(self, hosts: Sequence[str], under_repair: Collection[str]) -> list[str]:
        """A static plan leaves out a host under repair. A timed one cannot, as the host may have started its tasks."""
        return [host for host in hosts if not (self.options.static and host in under_repair)]

    def basis(self, hosts: Sequence[str], under_repair: Collection[str] = ()) -> str:
        """Hash all that a plan depends on but the hardware. The order of tasks and hosts does not count."""
        tasks = {task.name: task_basis(task, runs=self.executes(task)) for task in self.tasks}
        options = self.options
        basis: list[Any] = [self.name, tasks, options.static, options.algorithm, options.effort, sorted(hosts)]
        if self.services:
            # A host under repair may keep its tasks, but its replicas go to the others.
            services = {each.name: _service_basis(each) for each in self.services}
            basis += [services, options.fewest_gpus, sorted(set(hosts).intersection(under_repair))]
        return digest(basis)


def _service_basis(service: Service) -> list[Any]:
    needs = [service.replicas, service.size, service.memory_gb, service.rate, service.throughput]
    return [*needs, service.one_size, service.spare]


def task_basis(task: Task, *, runs: bool) -> list[Any]:
    """`env` values are left out, because the hash is kept in Git and could be used to guess them."""
    content = [task.command, task.image, task.capabilities, task.dir, sorted(task.env), task.user]
    basis = [task.seconds, task.memory_gb, task.cpus, *([content, task.timeout, task.retries] if runs else [])]
    # These keys came later. A task without them keeps the hash that it had, so an upgrade plans nothing anew.
    later = [task.rough_seconds, task.sweep, task.trial and astuple(task.trial), *map(repr, task.rough_models)]
    return [*basis, later] if any(later) else basis


def needs_trials(task: Task) -> bool:
    """One figure is enough to plan by, so such a task is profiled only if it offers a short trial."""
    return not task.is_timed and (task.rough_seconds is None or task.trial is not None)


def spec_of(task: Task) -> TaskSpec:
    content = task.command, task.image, task.capabilities, task.dir, task.env, task.user
    return TaskSpec(*content, timeout=task.timeout, retries=task.retries, cpus=task.cpus)


def unrunnable(tasks: Sequence[Task], *, needs_user: bool = False) -> Iterator[InvalidInput]:
    for task in tasks:
        if not task.command and not task.image:
            cause, remedy = "has nothing to run", "Give it a `command` or an `image`."
        elif needs_user and not task.user:
            cause, remedy = "names no `user`", "Give it one: pull mode has no login user to run it as."
        else:
            continue
        yield InvalidInput(f"task {task.name!r} {cause}", where=task.where(), remedy=remedy)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
