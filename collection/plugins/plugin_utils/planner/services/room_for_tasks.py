"""Keeps a layout of services from taking every place that some task could run in."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ....module_utils.concerns.reconcile.plans.plan import GpuPlan
from ....module_utils.core.errors import InvalidInput, Refused
from ...inputs.manifest import Service, Task
from ..guesses import with_guesses
from ..inputs import PoolGpu
from ..sizes import resolve_sizes, times_on
from .devices import distinct
from .planning import ServicePlan

# Begins the name of a service that holds a place for a task. No real name has it.
PLACEHOLDER = "\0"


def leaving_room(
    tasks: Sequence[Task],
    gpus: Sequence[PoolGpu],
    plan_with: Callable[[Sequence[Service]], ServicePlan],
    left_by: Callable[[ServicePlan], Sequence[PoolGpu]],
) -> ServicePlan:
    """`plan_with` lays out the services and any further ones, and `left_by` returns the `gpus` as tasks then see them.

    A task that is crowded out gets a replica of its own, whose place is then given back. If that does not help, the
    first layout is returned, and the tasks' planner names the task.
    """
    first = plan = plan_with(())
    placeholders: list[Service] = []
    while tasks and (placeholder := _for_a_crowded_out_task(tasks, gpus, left_by(plan))):
        if placeholder in placeholders:
            return first
        placeholders.append(placeholder)
        try:
            plan = _without_placeholders(plan_with(placeholders)).bounded_as(first)
        except (InvalidInput, Refused):
            return first
        if not set(plan.figures.drained) <= set(first.figures.drained):
            return first
    return plan


def _for_a_crowded_out_task(tasks: Sequence[Task], gpus: Sequence[PoolGpu], left: Sequence[PoolGpu]) -> Service | None:
    """The task with the fewest choices goes first, because its place may serve the others too."""
    from ..problem import build_problem  # Loads numpy, which services alone do not need.

    def placeholder(task: Task) -> Service:
        sizes: dict[str, dict[str, float]] = {}
        for gpu in distinct(gpus):
            for profile in resolve_sizes(times_on(task, gpu.model), task.memory_gb, gpu.model, gpu.is_whole):
                sizes.setdefault(gpu.model.key, {})[profile.lower()] = 1.0
        return Service(PLACEHOLDER + task.name, rate=1.0, throughput=sizes)

    timed = sorted(with_guesses(tasks, [*gpus, *left]), key=lambda task: task.name)
    problem = build_problem(timed, left)
    wanted = (placeholder(timed[at]) for at in problem.unplaceable(problem.trees))
    return min(wanted, key=lambda service: sum(map(len, service.throughput.values())), default=None)


def _without_placeholders(plan: ServicePlan) -> ServicePlan:
    def given_back(gpu: GpuPlan) -> GpuPlan:
        instances = (
            replace(each, service=None, ready_at=0.0) if (each.service or "").startswith(PLACEHOLDER) else each
            for each in gpu.instances
        )
        return replace(gpu, instances=tuple(instances))

    gpus = tuple(map(given_back, plan.gpus))
    in_use = plan.figures.gpus - sum(
        bool(held.replicas and not now.reserved) for held, now in zip(plan.gpus, gpus, strict=True)
    )
    return ServicePlan(plan.figures._replace(gpus=in_use), gpus)
