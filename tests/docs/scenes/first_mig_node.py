from tests.docs.scenes._ssh import provide_ssh
from tests.support.mig import entry, mig

VARYING = [r"(?<=pid )\d+"]


def prepare(stage):
    stage.add("gpu-01", ["H100-80GB"])
    # The check list starts in a folder that has only the inventory.
    for name in ("site.yml", "ansible.cfg"):
        (stage.folder / name).unlink()
    stage.environment |= {"ANSIBLE_PIPELINING": "true"}
    provide_ssh(stage)


def start_job(stage):
    stage.nodes["gpu-01"].occupy(0, "3g.40gb@4")


def end_job(stage):
    node = stage.nodes["gpu-01"]
    assert node.pids(), "the job has not survived the change"
    node.release()


def persist_a_layout(stage):
    """Give the reader something to remove by hand: a layout that a reboot would bring back."""
    node = stage.nodes["gpu-01"]
    assert mig(node, entry(profiles={"3g.40gb": 2}))["persistent"]
