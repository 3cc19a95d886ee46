from farfleet.simulator import GpuSpec

VARYING = [r"(?<=pid )\d+"]


def prepare(stage):
    node = stage.add("gpu-01", [GpuSpec("H100-80GB", ["3g.40gb@0", "3g.40gb@4"])])
    node.occupy(0, "3g.40gb@4", name="train.py")
