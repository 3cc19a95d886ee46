"""What a timetable expects of uncertain ends, checked against sampled ones."""

from random import Random
from statistics import mean

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.estimates import Size
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import Place
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch.forecast import (
    seconds_left,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.dispatch.timetable import (
    Floor,
    Job,
    replayed,
    variance_of,
)

SMALL = [Place("gpu", "1g", start, 1) for start in range(4)]
HALF, WHOLE = Place("gpu", "2g", 0, 2), Place("gpu", "4g", 0, 4)


def empty_floor():
    def size(at):
        return Size(profile=at.profile, span=at.span, starts=(at.start,), max_count=4, create=0.0, destroy=0.0)

    return Floor({"gpu": [(at, ("A30", at.profile), size(at)) for at in (*SMALL, HALF, WHOLE)]}, 0)


def start_on(place, after, spread, *, running):
    """`after` gives the seconds of the task on each place. Those are running, or else booked first."""
    floor, order = empty_floor(), []
    for at, seconds in after.items():
        if running:
            floor.stand(at)
            floor.occupy(at, seconds, variance_of(seconds, spread), 0)
        else:
            order.append((Job(str(at), [seconds] * 3, spread, 0), floor.spots[at]))
    return replayed(floor, [*order, (Job("next", [1.0] * 3, spread, 0), floor.spots[place])]).bookings[-1].start


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_a_merge_starts_when_the_last_of_its_tasks_ends_on_average(seed, running):
    random = Random(seed)
    after = {at: random.uniform(80, 100) for at in random.sample(SMALL, random.randint(2, 4))}
    sampled = mean(max(random.gauss(each, 0.3 * each) for each in after.values()) for _ in range(2000))

    assert start_on(WHOLE, after, 0.3, running=running) == pytest.approx(sampled, rel=0.04)


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(
    ("place", "after", "spread"),
    [
        pytest.param(HALF, {HALF: 100.0}, 0.3, id="the same instance"),
        pytest.param(SMALL[1], {HALF: 100.0}, 0.3, id="a split"),
        pytest.param(WHOLE, {HALF: 100.0}, 0.3, id="a merge with idle slices"),
        pytest.param(WHOLE, dict.fromkeys(SMALL, 100.0), 0.0, id="a merge after certain ends"),
    ],
)
def test_no_wait_is_added_unless_several_ends_are_uncertain(place, after, spread, running):
    assert start_on(place, after, spread, running=running) == pytest.approx(100)


@pytest.mark.parametrize("elapsed", [110, 140, 170])
def test_a_task_that_is_somewhat_late_has_as_long_left_as_such_tasks_do(elapsed):
    random = Random(elapsed)
    times = (100 * random.lognormvariate(-(0.3**2) / 2, 0.3) for _ in range(20_000))
    sampled = mean(each - elapsed for each in times if each > elapsed)

    assert seconds_left(100, elapsed, 0.3) == pytest.approx(sampled, rel=0.15)


def test_a_task_that_is_far_overdue_runs_on_for_about_as_long_again():
    assert seconds_left(100, 3700, 0.3) == pytest.approx(3600, rel=0.05)
