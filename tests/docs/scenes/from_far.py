from tests.docs.scenes._running import STAMP, TOOK

# The plan is made from measured times.
VARYING = (STAMP, TOOK, r"(?<=done; )planned .*")


def prepare(stage):
    stage.write("kernels.txt", "gaussian   kernels/gaussian   run\npathfinder kernels/pathfinder run\n")
    for name in ("gaussian", "pathfinder"):
        stage.write(f"kernels/{name}/run", "sleep 0.2\n")
