import pytest

from tests.support.molecule import run_scenario


@pytest.mark.slow
def test_a_batch_runs_once_and_then_only_what_changed(tmp_path):
    run_scenario("run", tmp_path)
