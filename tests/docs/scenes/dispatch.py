from tests.docs.scenes._running import STAMP, TOOK

VARYING = (STAMP, TOOK)


def prepare(stage):
    stage.environment.pop("SUDO_USER", None)
