"""Mitogen keeps one interpreter on the node for a whole run, and has its own way to run a module."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle


@pytest.mark.slow
@pytest.mark.new_nodes
def test_a_new_node_is_read_and_changed_and_an_agent_is_replaced_within_one_run(fleet):
    node = fleet.add("a", ["A30"])
    # Named in ansible.cfg, where Mitogen itself would not look.
    del fleet.inventory["all"]["hosts"]["a"]["ansible_python_interpreter"]
    fleet.environment |= {
        "ANSIBLE_PYTHON_INTERPRETER": str(node.python),
        "ANSIBLE_STRATEGY_PLUGINS": str(Path(find_spec("ansible_mitogen").origin).parent / "plugins/strategy"),
    }
    current = node.path(bundle.INSTALLED_AGENT)
    halves, whole = ({"gpus": [{"devices": [0], "profiles": each}]} for each in ({"2g.12gb": 2}, {"4g.24gb": 1}))
    tasks = [
        {"farfleet.node.node_info": {}},
        {"farfleet.node.mig": halves},
        {"ansible.builtin.shell": f"cd {current.parent} && mv {bundle.digest()} earlier && ln -sfn earlier current"},
        {"farfleet.node.mig": whole},
    ]

    run = fleet.tasks(tasks, strategy="mitogen_linear")

    assert len(run.of("node_info")["a"]["gpus"]) == 1
    assert node.layout(0) == ["4g.24gb@0"]
    assert current.resolve().name == bundle.digest()
