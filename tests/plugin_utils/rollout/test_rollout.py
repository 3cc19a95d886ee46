"""Who changes when, and whether a node is fit for service afterwards."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import (
    FarfleetError,
    InvalidInput,
    NodeFault,
    Refused,
    Unsupported,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.declaration import Scheduler
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.membership import Membership
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.rollout import Rollout, decide
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.waves import Candidate, form_waves

SLURM = {"name": "slurm", "max_unavailable": 2}


def step(summary, disruption="none", needs=(), changes_devices=True):
    return Step(
        summary.split()[0],
        "GPU 0",
        summary,
        Disruption(disruption),
        tuple(map(OptIn, needs)),
        changes_devices=changes_devices,
    )


DESTROY, CREATE = step("destroy 7g", "instance_loss", ["drain"]), step("create 3g")
RESTART = step("restart containerd", "service_restart", ["restart"], changes_devices=False)
PERSIST = step("install the boot unit", changes_devices=False)


def survey(host, steps=(), scheduler=SLURM, allow=("drain",), record=None, errors=(), jobs=(), **fields):
    previews = {"mig": Preview(tuple(steps)), "scheduler": Preview(values={"record": record or {}, "jobs": jobs})}
    membership = Membership(frozenset(map(OptIn, allow)), scheduler and Scheduler.parse(scheduler, host))
    made = Survey(host, ("mig",), previews, tuple(error.failure for error in errors), membership, **fields)
    return Survey.from_json(json.loads(json.dumps(made.to_json())))


def rollout_of(surveys):
    """Return it as site.yml reads it."""
    rollout = Rollout.from_json(json.loads(json.dumps(decide(surveys, {}).to_json())))
    order = {"rolling": rollout.order.rolling, "serial": list(map(len, rollout.order.waves))}
    return {**rollout.to_json(), **rollout.order.to_json(), **order}


def drained(rollout):
    return [host for host, change in rollout["changes"].items() if change["drains"]]


def test_only_a_disruptive_change_rolls():
    hosts = {"same": [], "adds": [CREATE], "a": [DESTROY], "b": [DESTROY], "c": [DESTROY]}
    surveys = [survey(host, steps) for host, steps in hosts.items()]
    rollout = rollout_of([*surveys, survey("alone", [DESTROY], scheduler=None)])
    assert (rollout["parallel"], rollout["rolling"], rollout["serial"]) == (["adds", "alone"], ["a", "b", "c"], [2, 1])
    assert drained(rollout) == ["a", "b", "c"]


@pytest.mark.parametrize(("limit", "serial"), [("50%", [3, 2]), ("10%", [1] * 5), ("100%", [5]), (2.0, [2, 2, 1])])
def test_a_percentage_is_of_the_hosts_that_declare_it_whether_or_not_they_change(limit, serial):
    scheduler = {"name": "slurm", "max_unavailable": limit}
    surveys = [survey(f"gpu-{at}", [DESTROY] if at < 5 else [], scheduler) for at in range(7)]
    rollout = rollout_of([*surveys, *(survey(f"cpu-{at}", scheduler={"name": "slurm"}) for at in range(20))])
    assert rollout["serial"] == serial and rollout["changes"]["gpu-0"]["max_unavailable"] >= serial[0]


def test_a_restart_rolls_and_is_drained_for_only_where_that_is_allowed():
    rollout = rollout_of([survey("a", [RESTART], allow=["restart"]), survey("b", [RESTART])])
    assert (rollout["rolling"], drained(rollout)) == (["a", "b"], ["b"])


def test_an_unfinished_change_goes_first_though_nothing_differs():
    rollout = rollout_of([survey("a", [DESTROY]), survey("left", record={"baseline": {}})])
    assert (rollout["rolling"], rollout["changes"]["a"]["returning"], drained(rollout)) == (
        ["left", "a"],
        ["left"],
        ["a"],
    )


def test_an_operators_own_drain_is_left_alone_and_takes_up_a_place():
    rollout = rollout_of([survey("held", record={"baseline": None}), survey("a", [DESTROY]), survey("b", [DESTROY])])
    assert (rollout["rolling"], rollout["serial"]) == (["a", "b"], [1, 1])
    assert [hosts for text, hosts in rollout["warnings"].items() if "stays drained" in text] == [["held"]]


def test_a_scheduler_that_cannot_be_drained_is_refused_only_when_it_must_be():
    assert rollout_of([survey("a", [CREATE], {"name": "nomad"})])["parallel"] == ["a"]
    rollout = rollout_of([survey("a", [DESTROY], {"name": "nomad"}, skips=True)])
    assert rollout["stops"] and "Add `drain_command`" in rollout["problems"]["a"][0]["remedy"]


@pytest.mark.parametrize(
    ("error", "skips", "goes_on"),
    [
        (Unsupported("no driver", remedy=""), True, True),
        (Refused("busy", remedy=""), True, True),
        (NodeFault("its daemon.json cannot be parsed", remedy=""), True, True),
        (InvalidInput("it does not fit", remedy=""), True, False),
        (Unsupported("no driver", remedy=""), False, False),
    ],
)
def test_only_a_nodes_own_trouble_is_skipped_and_only_on_request(error, skips, goes_on):
    rollout = rollout_of([survey("sick", [CREATE], errors=[error], skips=skips), survey("a", [CREATE], skips=True)])
    assert (list(rollout["changes"]), rollout["stops"]) == (["a"] if goes_on else [], not goes_on)
    assert list(rollout["problems"]) == ["sick"]


def test_a_skipped_node_that_is_drained_takes_up_a_place():
    alone = {"name": "other", "drain_command": ["drain"], "resume_command": ["resume"]}
    sick = survey(
        "sick", scheduler=alone, record={"baseline": {}}, errors=[Unsupported("no driver", remedy="")], skips=True
    )
    others = [survey(host, steps, alone, skips=True) for host, steps in (("a", [DESTROY]), ("adds", [CREATE]))]
    rollout = rollout_of([sick, *others])
    assert (rollout["parallel"], rollout["rolling"]) == (["adds"], [])
    assert "already drained sick" in rollout["problems"]["a"][0]["cause"]


def test_the_operators_own_commands_drain_no_node_beyond_the_limit_though_nothing_is_skipped():
    alone = {"name": "other", "drain_command": ["drain"], "resume_command": ["resume"]}
    rollout = rollout_of([survey("held", scheduler=alone, record={"baseline": None}), survey("a", [DESTROY], alone)])
    assert rollout["stops"] and "already drained held" in rollout["problems"]["a"][0]["cause"]


def test_idle_nodes_go_first_and_share_no_wave_with_busy_ones():
    hosts = {"jobs": {"jobs": ["1", "2"]}, "process": {"gpu_processes": 1}, "idle": {}}
    rollout = rollout_of([survey(host, [DESTROY], **fields) for host, fields in hosts.items()])
    assert rollout["waves"] == [["idle"], ["process", "jobs"]]


def test_under_a_scheduler_that_is_not_declared_nodes_go_one_at_a_time_with_a_warning():
    rollout = rollout_of([survey(host, [CREATE], None, running_scheduler="slurm") for host in "ab"])
    assert (rollout["waves"], drained(rollout)) == ([["a"], ["b"]], [])
    assert [hosts for text, hosts in rollout["warnings"].items() if "{name: slurm}" in text] == [["a", "b"]]


@pytest.mark.parametrize(("left_out", "is_ended"), [(("mig",), False), (("runtime",), True)])
def test_a_half_changed_node_is_not_put_back_by_a_run_that_leaves_that_concern_out(left_out, is_ended):
    rollout = rollout_of([survey("a", record={"baseline": {"mig": "hash"}}, left_out=left_out)])
    assert (list(rollout["changes"]), list(rollout["problems"])) == ((["a"], []) if is_ended else ([], ["a"]))


@pytest.mark.parametrize(
    ("after", "is_fit"),
    [([], True), ([PERSIST], True), ([replace(DESTROY, needs=()), CREATE], True), ([CREATE], False)],
    ids=["as declared", "as declared but for book-keeping", "as it was", "halfway"],
)
def test_a_node_is_fit_if_it_is_as_declared_or_as_it_was(after, is_fit):
    baseline = survey("a", [DESTROY, CREATE, PERSIST]).baseline()
    assert (survey("a", after).reasons_to_stay_out(baseline) == []) == is_fit


def test_a_node_that_cannot_be_read_is_unfit():
    assert survey("a", errors=[FarfleetError("GPU 0 has fallen off the bus", remedy="")]).reasons_to_stay_out({}) == [
        "GPU 0 has fallen off the bus"
    ]


@given(
    nodes=st.lists(st.tuples(st.sampled_from("xy"), st.integers(1, 4), st.booleans()), max_size=20),
    staying_out=st.dictionaries(st.sampled_from("xy"), st.integers(0, 3)),
)
def test_every_node_rolls_once_and_within_its_own_limit(nodes, staying_out):
    candidates = {f"n{number}": Candidate(f"n{number}", *node) for number, node in enumerate(nodes)}
    waves = [[candidates[host] for host in wave] for wave in form_waves(list(candidates.values()), staying_out)]
    order = [each for wave in waves for each in wave]
    assert sorted(each.host for each in order) == sorted(candidates)
    assert order == sorted(order, key=lambda each: not each.is_out)
    for wave in waves:
        for each in wave:
            others = 0 if each.is_out else staying_out.get(each.cluster, 0)
            assert len(wave) == 1 or len(wave) + others <= each.max_unavailable
