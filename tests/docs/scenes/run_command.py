from tests.docs.scenes._running import ACTUAL, STAMP, TOOK
from tests.support.fleet import CHECKOUT

# On a slow machine the planner reports its progress before the plan.
VARYING = (STAMP, ACTUAL, TOOK, r"(?:^Planning: .*\n)*^GPU(?= 0 \(A30\))")


def prepare(stage):
    stage.environment["COLUMNS"] = "90"
    stage.write("tasks.yml", (CHECKOUT / "examples/anywhere/tasks.yml").read_text())
