"""Who changes when, and whether a node is fit for service afterwards."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.batches import Candidate, form_batches
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.rollout import Rollout
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.survey import Survey

SLURM = {"name": "slurm", "max_unavailable": 2}


def step(summary, disruption="none", needs=(), changes_devices=True):
    fields = {"summary": summary, "disruption": disruption, "needs": list(needs), "changes_devices": changes_devices}
    return {"action": summary.split()[0], "target": "GPU 0", "occupants": [], **fields}


DESTROY, CREATE = step("destroy 7g", "instance_loss", ["drain"]), step("create 3g")
RESTART = step("restart containerd", "service_restart", ["restart"], changes_devices=False)
PERSIST = step("install the boot unit", changes_devices=False)


def survey(host, steps=(), scheduler=SLURM, allow=("drain",), record=None, errors=()):
    concerns = {"mig": {"steps": list(steps)}, "scheduler": {"record": record or {}}}
    membership = {"allow": allow, **({"scheduler": scheduler} if scheduler else {})}
    return Survey.parse(host, {"concerns": concerns, "membership": membership, "errors": errors})


def drained(plan):
    return [host for host, node in plan["nodes"].items() if node["drain"]]


def test_only_a_disruptive_change_rolls():
    hosts = {"same": [], "adds": [CREATE], "a": [DESTROY], "b": [DESTROY], "c": [DESTROY]}
    surveys = [survey(host, steps) for host, steps in hosts.items()]
    plan = Rollout().plan([*surveys, survey("alone", [DESTROY], scheduler=None)])
    assert (plan["parallel"], plan["rolling"], plan["serial"]) == (["adds", "alone"], ["a", "b", "c"], [2, 1])
    assert drained(plan) == ["a", "b", "c"]


@pytest.mark.parametrize(("limit", "serial"), [("50%", [3, 2]), ("10%", [1] * 5), ("100%", [5]), (2.0, [2, 2, 1])])
def test_a_percentage_is_of_the_hosts_that_declare_it_whether_or_not_they_change(limit, serial):
    scheduler = {"name": "slurm", "max_unavailable": limit}
    surveys = [survey(f"gpu-{at}", [DESTROY] if at < 5 else [], scheduler) for at in range(7)]
    plan = Rollout().plan([*surveys, *(survey(f"cpu-{at}", scheduler={"name": "slurm"}) for at in range(20))])
    assert plan["serial"] == serial and plan["nodes"]["gpu-0"]["max_unavailable"] >= serial[0]


def test_a_restart_rolls_and_is_drained_for_only_where_that_is_allowed():
    plan = Rollout().plan([survey("a", [RESTART], allow=["restart"]), survey("b", [RESTART])])
    assert (plan["rolling"], drained(plan)) == (["a", "b"], ["b"])


def test_an_unfinished_change_goes_first_though_nothing_differs():
    plan = Rollout().plan([survey("a", [DESTROY]), survey("left", record={"baseline": {}})])
    assert (plan["rolling"], plan["finishing"], drained(plan)) == (["left", "a"], ["left"], ["a"])


def test_an_operators_own_drain_is_left_alone_and_takes_up_a_place():
    plan = Rollout().plan([survey("held", record={"baseline": None}), survey("a", [DESTROY]), survey("b", [DESTROY])])
    assert (plan["rolling"], plan["serial"]) == (["a", "b"], [1, 1])
    assert plan["warnings"][0].startswith("held was drained by farfleet and stays so")


def test_a_scheduler_that_cannot_be_drained_is_refused_only_when_it_must_be():
    assert Rollout().plan([survey("a", [CREATE], {"name": "nomad"})])["parallel"] == ["a"]
    with pytest.raises(InvalidInput, match=r"a needs a drain.*Add `drain_command`"):
        Rollout().plan([survey("a", [DESTROY], {"name": "nomad"})])


@pytest.mark.parametrize(
    ("after", "is_fit"),
    [([], True), ([PERSIST], True), ([{**DESTROY, "needs": []}, CREATE], True), ([CREATE], False)],
    ids=["as declared", "as declared but for book-keeping", "as it was", "halfway"],
)
def test_a_node_is_fit_if_it_is_as_declared_or_as_it_was(after, is_fit):
    baseline = survey("a", [DESTROY, CREATE, PERSIST]).baseline()
    assert (survey("a", after).doubts(baseline) == []) == is_fit


def test_a_node_that_cannot_be_read_is_unfit():
    assert survey("a", errors=["GPU 0 has fallen off the bus"]).doubts({}) == ["GPU 0 has fallen off the bus"]


@given(
    nodes=st.lists(st.tuples(st.sampled_from("xy"), st.integers(1, 4), st.booleans()), max_size=20),
    staying_out=st.dictionaries(st.sampled_from("xy"), st.integers(0, 3)),
)
def test_every_node_rolls_once_and_within_its_own_limit(nodes, staying_out):
    candidates = {f"n{number}": Candidate(f"n{number}", *node) for number, node in enumerate(nodes)}
    batches = [[candidates[host] for host in batch] for batch in form_batches(list(candidates.values()), staying_out)]
    order = [each for batch in batches for each in batch]
    assert sorted(each.host for each in order) == sorted(candidates)
    assert order == sorted(order, key=lambda each: not each.is_out)
    for batch in batches:
        for each in batch:
            others = 0 if each.is_out else staying_out.get(each.cluster, 0)
            assert len(batch) == 1 or len(batch) + others <= each.max_unavailable
