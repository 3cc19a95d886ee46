VARYING = [r"pid \d+"]


def prepare(stage):
    node = stage.add("gpu-01", ["H100-80GB"], systemd=False)
    node.set_layout(0, ["7g.80gb@0"])
    node.occupy(0, "7g.80gb@0", name="train.py")
