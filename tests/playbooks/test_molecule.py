import pytest

from tests.support.molecule import run_scenario


@pytest.mark.slow
def test_converge_idempotence_drift_and_repair(tmp_path):
    run_scenario("default", tmp_path)


@pytest.mark.slow
def test_a_layout_rolls_past_sick_nodes_and_finishes_after_their_repair(tmp_path):
    run_scenario("sick", tmp_path)
