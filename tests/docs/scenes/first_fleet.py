from farfleet.simulator import GpuSpec, SimulatedNode

HALVES = GpuSpec("H100-80GB", ["4g.40gb@0", "3g.40gb@4"])


def prepare(stage):
    lines = []
    for name in ("gpu-01", "gpu-02", "gpu-03"):
        node = SimulatedNode.create(stage.home / "nodes" / name, gpus=[HALVES, "H100-80GB"], cores=1)
        lines.append(f"{name} ansible_connection=local ansible_become=false ansible_python_interpreter={node.python}\n")
    node.lose(1)
    stage.write("hosts.ini", "".join(lines))
