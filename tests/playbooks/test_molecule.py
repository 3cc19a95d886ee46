from tests.support.molecule import run_scenario


def test_converge_idempotence_drift_and_repair(tmp_path):
    run_scenario("default", tmp_path)
