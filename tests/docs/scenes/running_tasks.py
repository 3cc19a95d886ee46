from tests.docs.scenes._running import ACTUAL
from tests.support.batches import kill_batches

VARYING = (ACTUAL,)


def prepare(stage):
    for number in (1, 2, 3):
        stage.callback(kill_batches, stage.add(f"gpu-0{number}", ["A30"], group="batch_nodes"))
