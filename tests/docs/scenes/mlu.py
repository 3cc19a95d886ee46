from farfleet.simulator import mlu


def prepare(stage):
    mlu.install(stage.add("mlu-01", group="mlu_nodes", programs=["cnmon"]).root, 2)
