import os
import signal
from contextlib import ExitStack

import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from farfleet.simulator import SimulatedNode
from tests.support.agents import give_agent
from tests.support.stand_ins import run_systemctl_in_process


class ManagedNode(SimulatedNode):
    @property
    def host(self):
        return Host(self.root, read_only=False)

    def attempt(self, concern, *, check=False, allow=(), **options):
        return agent.handle(Request(concern, options, Policy.from_json({"allow": allow})), check_mode=check)

    def converge(self, concern, **options):
        result = self.attempt(concern, **options)
        assert not result.get("failed"), result["msg"]
        return result

    def actions(self, concern, **options):
        return [step["action"] for step in self.converge(concern, **options)["steps"]]

    def killed_in(self, concern, **options):
        """Make a run in a process of its own, which an injected fault must kill."""
        child = os.fork()
        if child == 0:
            try:
                self.attempt(concern, **options)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


@pytest.fixture
def start(tmp_path, compiled_agent, monkeypatch):
    """Create a node and activate it. It has the agent's files, which are slow to compile, and no current agent."""
    with ExitStack() as stack:

        def start_node(*gpus, **options):
            node = ManagedNode.create(tmp_path / "node", gpus, **options)
            give_agent(node, compiled_agent)
            run_systemctl_in_process(node, monkeypatch)
            return stack.enter_context(node.activate())

        yield start_node
