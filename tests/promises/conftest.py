import pytest

from tests.promises import scenes
from tests.promises.machines import open_gate


@pytest.fixture(scope="session", params=scenes.RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def restore(fleet, release):
    """Put one of the release's scenes on `fleet`, and return its first node."""
    yield lambda scene: next(iter(scenes.restore(fleet, release / scene).nodes.values()))
    # A test that failed may have left tasks waiting.
    for node in fleet.nodes.values():
        open_gate(node)
