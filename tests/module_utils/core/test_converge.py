"""The loop's guarantees, on a resource that is just a set of names."""

from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.converge import Resource, converge
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    NoPermission,
    NotConverged,
    RebootRequired,
    Refused,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import OptIn, Policy, Step

NAMES = st.sets(st.sampled_from("abcde"))


class Names(Resource):
    def __init__(self, present, wanted, name="names", fails_on=None, error=None, **step_fields):
        self.present, self.wanted, self.name = set(present), set(wanted), name
        self.fails_on, self.error, self.step_fields = (
            fails_on,
            error or FarfleetError("it broke", remedy=""),
            step_fields,
        )

    def observe(self):
        return frozenset(self.present)

    def plan(self, observed, upstream):
        return [Step("flip", name, f"flip {name}", **self.step_fields) for name in sorted(observed ^ self.wanted)]

    def apply(self, step):
        if step.target == self.fails_on:
            raise self.error
        self.present ^= {step.target}

    def restore(self, observed):
        self.present = set(observed)

    def view(self, observed, steps):
        return sorted(observed ^ {step.target for step in steps})


def apply(*resources, **policy):
    return converge(resources, Policy(**policy), check_mode=False)


@given(NAMES, NAMES)
def test_a_preview_foretells_the_run_and_a_second_run_changes_nothing(present, wanted):
    names = Names(present, wanted)
    previewed = converge([names], Policy(), check_mode=True)
    assert names.present == present
    assert apply(names) == previewed
    assert (names.present, previewed["changed"]) == (wanted, present != wanted)
    assert not apply(names)["changed"]


@given(NAMES, NAMES, NAMES, st.sampled_from("abcde"))
def test_a_failure_restores_every_resource(present, wanted, second_wants, fails_on):
    first, second = Names(present, wanted), Names((), second_wants | {fails_on}, "second", fails_on)
    with pytest.raises(FarfleetError, match="earlier state was restored") as caught:
        apply(first, second)
    assert (first.present, second.present, caught.value.details["restored"]) == (present, set(), True)


@pytest.mark.parametrize("check_mode", [True, False])
def test_a_missing_opt_in_stops_earlier_resources_too(check_mode):
    harmless, harmful = Names("", "a"), Names("", "b", needs=(OptIn.RESTART,), reason="containers are running")
    with pytest.raises(Refused, match=r"containers are running.*add restart to `allow`"):
        converge([harmless, harmful], Policy(), check_mode=check_mode)
    assert not harmless.present


def test_no_opt_in_overrides_running_work():
    names = Names("a", "", needs=(OptIn.DRAIN,), occupants=("pid 7 (python)",))
    with pytest.raises(Refused, match="pid 7"):
        apply(names, allow=frozenset(OptIn))
    assert converge([names], Policy(frozenset({OptIn.DRAIN}), drain_follows=True), check_mode=True)["changed"]


@pytest.mark.parametrize("scheduler", [None, "slurm"])
def test_a_refusal_asks_for_a_scheduler_only_where_none_is_declared(scheduler):
    with pytest.raises(Refused, match="drain the node") as refusal:
        Policy(scheduler=scheduler).require([Step("destroy", "GPU 0", "destroy it", occupants=("pid 1 (a)",))])
    assert ("declare `farfleet_scheduler`" in str(refusal.value)) is (scheduler is None)


def test_success_is_read_back():
    names = Names("", "a")
    names.apply = lambda step: None
    with pytest.raises(NotConverged, match="flip a"):
        apply(names)


def test_a_failure_to_restore_is_reported():
    def restore(observed):
        raise FarfleetError("stuck", remedy="")

    names = Names("", "ab", fails_on="b", error=PermissionError(13, "Permission denied", "/etc/x"))
    names.restore = restore
    with pytest.raises(NoPermission, match=r"/etc/x.*failed too \(names: stuck\)") as caught:
        apply(names)
    assert [step["target"] for step in caught.value.details["completed"]] == ["a"]


def test_what_awaits_a_reboot_is_not_rolled_back():
    names = Names("", "ab", fails_on="b", error=RebootRequired("pending", remedy=""))
    with pytest.raises(RebootRequired):
        apply(names)
    assert names.present == {"a"}


def test_a_guard_is_released_only_after_restoring():
    names, at_release = Names("", "ab", fails_on="b", error=KeyboardInterrupt()), []

    @contextmanager
    def guard(steps):
        try:
            yield
        finally:
            at_release.append(set(names.present))

    names.guard = guard
    with pytest.raises(KeyboardInterrupt):
        apply(names)
    assert at_release == [set()]
