# Where this sentence wraps depends on the length of the test folder's path.
VARYING = (r"The plan ~/fleet/plans/nightly\.json is to be written\.".replace(" ", r"\s+"),)


def prepare(stage):
    stage.add("gpu-01", ["H100-80GB"], group="batch_nodes")
    stage.add("gpu-02", ["A30"], group="batch_nodes")
