"""The report at the end of site.yml claims no more than was done."""

from dataclasses import replace

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.report import Report, plan_text
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.rollout import decide
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import BatchWork, Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.turns import Turn, TurnState
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.unattended import decide_alone

DONE = Turn(TurnState.DONE)
FAILED = Turn(TurnState.FAILED, has_changed=True, failure=FarfleetError("it broke", remedy="").failure)
CREATE = Step("create_instance", "GPU 0", "create 3g")


def survey(host, concern, step, **fields):
    return Survey(host, (concern,), {concern: Preview((step,))}, **fields)


def report(rollout, **turns):
    return Report(rollout, turns, [node.host for node in rollout.nodes], check_mode=False).text()


def test_a_pull_that_leaves_all_to_a_controller_has_not_changed_the_node():
    rollout = decide_alone(survey("a", "mig", replace(CREATE, disruption=Disruption.REBOOT)))

    assert "a: unchanged" in report(rollout, a=DONE)


def test_a_batch_counts_as_a_change_only_if_the_run_got_as_far_as_to_start_it():
    start, batch = Step("start_batch", "workload night", "start the batch"), BatchWork("night", False, False, [], [])
    rollout = decide([survey("a", "reconcile", start, batch=batch), survey("b", "mig", CREATE)], {})

    assert "2 changed" in report(rollout, a=DONE, b=replace(DONE, has_changed=True))
    stopped = report(rollout, a=DONE, b=FAILED)
    assert "a: left as it was" in stopped and "No batch was started or waited for on a." in stopped


@pytest.mark.parametrize("has_changed", [True, False])
def test_a_failed_node_that_may_be_partly_changed_says_so(has_changed):
    text = report(decide([survey("a", "mig", CREATE)], {}), a=replace(FAILED, has_changed=has_changed))

    assert ("Its change had begun" in text) == has_changed


@pytest.mark.parametrize("action", ["generate_cdi", "restart_plugin"])
def test_like_nodes_are_grouped_though_their_steps_name_their_own_devices_and_pods(action):
    rollout = decide([survey(host, "runtime", Step(action, "it", f"see to MIG-{host}")) for host in "ab"], {})

    assert "a, b (2 nodes): to change" in plan_text(rollout, (), (), verbose=False)
    assert "MIG-b" in plan_text(rollout, (), (), verbose=True)
