def prepare(stage):
    stage.add("gpu-01", ["H100-80GB"], group="batch_nodes")
    stage.add("gpu-02", ["A30"], group="batch_nodes")
