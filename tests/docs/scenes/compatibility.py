from tests.support.fleet import CHECKOUT

RELEASED_PLAN = CHECKOUT / "tests/promises/releases/0.1.0/converged/project/plans/serving.json"


def prepare(stage):
    stage.write("plans/serving.json", RELEASED_PLAN.read_text())
