import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# With thousands of tests collected, each search for garbage is long. Python's default is 700.
gc.set_threshold(10_000)


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Only a real power cut shows a sync's effect. The tests of syncing replace it with a function of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session")
def compiled_agent(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("agent"), read_only=False)
    bundle.install(host)
    return host.path(bundle.INSTALLED_AGENT).resolve()


@pytest.fixture
def fleet(tmp_path):
    from tests.support.fleet import Fleet  # Needs PyYAML, which the run on the nodes' Python lacks.

    return Fleet(tmp_path)
