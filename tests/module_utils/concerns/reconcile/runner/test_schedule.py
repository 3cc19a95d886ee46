"""Whatever the plan, what stands, and the order in which things end, every task runs, and alone on its slices."""

from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import schedule
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS

PLACES = [
    Place("gpu", each.name, start, each.memory_slices) for each in MODELS["H100-80GB"].profiles for start in each.starts
]
places = st.sampled_from(PLACES)


@given(st.lists(st.tuples(places, st.integers(1, 3)), max_size=12), st.lists(places, max_size=4), st.randoms())
def test_every_task_runs_in_the_plan_s_order_and_alone_on_its_slices(planned, found, random):
    slots = [
        schedule.TaskSlot(place, random.random(), queue=deque((at, task) for task in range(tasks)))
        for at, (place, tasks) in enumerate(planned)
    ]
    standing, running, started = {}, {}, []
    for place in found:
        if not any(map(place.overlaps, standing)):
            standing[place] = random.choice(["device", None])

    while (waiting := schedule.waiting(slots, lambda task: task not in started)) or running:
        ready = [slot for slot in schedule.due(waiting, running.values()) if standing.get(slot.place)]
        operation = schedule.next_operation(waiting, standing, list(running.values()), {})
        event = random.choice([*ready, *running, *filter(None, [operation])])
        if event is operation and operation.action == schedule.CREATE:
            assert not any(map(operation.place.overlaps, standing))
            standing[operation.place] = "device"
        elif event is operation:
            assert operation.place not in running.values()
            del standing[operation.place]
        elif isinstance(event, schedule.TaskSlot):
            assert not any(map(event.place.overlaps, running.values()))
            running[event.queue[0]] = event.place
            started.append(event.queue[0])
        else:
            del running[event]

    assert len(started) == sum(tasks for _, tasks in planned)
    for memory_slice in range(8):
        on_it = [task for task in started if planned[task[0]][0].overlaps(Place("gpu", "", memory_slice, 1))]
        assert on_it == sorted(on_it)
