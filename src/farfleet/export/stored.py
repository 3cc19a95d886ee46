"""Reads a stored plan, and checks that it is a plan for this manifest."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import VERSION, GpuPlan, Plan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, newer_format
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import read_document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Service
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.services.devices import model_in_plan
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import times_on

from .devices import Strategy, card_named
from .planned import PlannedWork, Replica, fault

REPLAN = "Make the plan again, with `farfleet plan --static --out FILE` or `farfleet plan -i INVENTORY --out FILE`."
OTHER_STRATEGY = "Check --strategy. To plan for it, use --gpus, or declare `farfleet_scheduler.mig_strategy`."


def read_planned(path: Path, manifest: Manifest, name: str, strategy: Strategy) -> PlannedWork:
    """The file is the planner's own, or a pool's. A pool's plan has the workload's name, which then counts."""
    document = read_document(path)
    data = document.data if isinstance(document.data, dict) else {}
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise newer_format(data["version"], str(path))
    if faults := schemas.faults("pool_plan" if "hosts" in data else "plan", document.data, document.locate):
        raise InvalidInput(f"this is not a plan: {faults[0].cause}", where=faults[0].where, remedy=REPLAN)
    plan = Plan.from_json(data)
    if not plan.static:
        cause = "this plan is timed: it repartitions as tasks finish, which no scheduler can follow"
        raise InvalidInput(cause, where=document.locate(["static"]), remedy=REPLAN)
    spelt = [frozenset(instance.profile for instance in gpu.instances) for gpu in plan.gpus]
    cards = [
        card_named(gpu.model, model_in_plan(gpu.model, profiles), strategy)
        for gpu, profiles in zip(plan.gpus, spelt, strict=True)
    ]
    work = PlannedWork(data.get("workload", name), manifest, list(zip(plan.gpus, cards, strict=True)))
    schemas.require_none(chain(unserved(work, str(path)), _other_names(plan.gpus, manifest, path)))
    schemas.require_none(_other_needs(work, path))
    return work


def unserved(work: PlannedWork, where: str) -> Iterator[InvalidInput]:
    """Yield an error for each host whose device plugin would not offer what the plan uses."""
    lacking: dict[tuple[str, str, Strategy], set[str]] = defaultdict(set)
    uniform: dict[str, set[str]] = defaultdict(set)
    for gpu, card in work.gpus:
        used = {instance.profile for instance in gpu.instances if instance.tasks or instance.service}
        lacking[gpu.node, gpu.model, card[WHOLE].strategy] |= used - card.keys()
        uniform[gpu.node] |= used if card[WHOLE].strategy == "single" else set()
    for (host, model, strategy), profiles in lacking.items():
        if profiles:
            cause = f"{model} on {host} offers no {' or '.join(sorted(profiles))}"
            why = " under the `none` strategy" if strategy == "none" else ""
            yield InvalidInput(cause + why, where=where, remedy=OTHER_STRATEGY if why else REPLAN)
    for host, profiles in uniform.items():
        if len(profiles) > 1:
            cause = f"{host} has {', '.join(sorted(profiles))}, and the `single` strategy serves one profile on a node"
            yield InvalidInput(cause, where=where, remedy=OTHER_STRATEGY)


def _other_names(gpus: Sequence[GpuPlan], manifest: Manifest, path: Path) -> Iterator[InvalidInput]:
    tasks = Counter(run.name for gpu in gpus for instance in gpu.instances for run in instance.tasks)
    services = {str(instance.service) for gpu in gpus for instance in gpu.replicas}
    for noun, planned, wanted in (("task", tasks.keys(), manifest.tasks), ("service", services, manifest.services)):
        for each in (each for each in wanted if each.name not in planned):
            yield InvalidInput(f"{noun} {each.name!r} is not in {path}", where=each.where(), remedy=REPLAN)
        for name in sorted(planned - {each.name for each in wanted}):
            yield InvalidInput(f"its {noun} {name!r} is not in the manifest", where=str(path), remedy=REPLAN)
    for name in (name for name, count in tasks.items() if count > 1):
        yield InvalidInput(f"it places task {name!r} more than once", where=str(path), remedy=REPLAN)


def _other_needs(work: PlannedWork, path: Path) -> Iterator[InvalidInput]:
    for task, device, planned in work.tasks:
        place = f"{device.profile} on {device.model.key}"
        if (seconds := device.seconds(task)) is None:
            cause = f"cannot use {place}, which it has in {path}"
        # A guess depends on the other tasks, and a measured time is not in the manifest.
        elif times_on(task, device.model) and not math.isclose(seconds, planned, abs_tol=0.01):
            cause = f"takes {seconds:g} s with {place}, and {planned:g} s in {path}"
        else:
            continue
        yield InvalidInput(f"task {task.name!r} {cause}", where=task.where(), remedy=REPLAN)
    for service in work.manifest.services:
        if mismatch := _mismatch(service, work.replicas[service.name]):
            yield fault(service, f"{mismatch} in {path}", REPLAN)


def _mismatch(service: Service, replicas: Sequence[Replica]) -> str | None:
    on_host: dict[str, float] = defaultdict(float)
    capacities = {device: device.capacity(service) for device in {each.device for each in replicas}}
    for host, device in replicas:
        if (capacity := capacities[device]) is None:
            return f"cannot use {device.profile} on {device.model.key}, which it has"
        on_host[host] += capacity
    total, needed = sum(on_host.values()), service.demand * (1 - 1e-9)
    if total < needed or (total > service.replicas > 0 and not service.spare):
        return f"asks for {'a rate' if service.rate else 'a count'} of {service.demand:g}, and has {total:g}"
    if service.spare and total - max(on_host.values()) < needed:
        return "asks for spare replicas, and has too few"
    return None
