import pytest

from tests.support.agents import give_agent
from tests.support.fleet import Fleet


@pytest.fixture
def fleet(tmp_path, compiled_agent, request):
    """Sending the agent is a third of a first run's work, so nodes have it unless the test is marked `new_nodes`."""

    class FleetWithAgents(Fleet):
        def add(self, *arguments, **options):
            node = super().add(*arguments, **options)
            give_agent(node, compiled_agent)
            return node

    return (Fleet if request.node.get_closest_marker("new_nodes") else FleetWithAgents)(tmp_path)
