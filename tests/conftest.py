import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def fleet(tmp_path):
    from tests.support.fleet import Fleet  # Needs PyYAML, which the run on the nodes' Python lacks.

    return Fleet(tmp_path)
