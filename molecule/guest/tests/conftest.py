import json
import os
from pathlib import Path

import pytest
import testinfra


@pytest.fixture(scope="session")
def host():
    """The guest, through its own ssh configuration."""
    folder = Path(os.environ.get("FARFLEET_GUEST") or f"{os.environ['MOLECULE_EPHEMERAL_DIRECTORY']}/guest")
    return testinfra.get_host("ssh://guest", ssh_config=str(folder / "ssh_config"), timeout=60)


@pytest.fixture(scope="session")
def docker_info(host):
    return json.loads(host.check_output("docker info --format %s", "{{json .}}"))


@pytest.fixture(scope="session")
def devices(host):
    return host.check_output("nvidia-smi -L")


@pytest.fixture(scope="session")
def job(host):
    """The pid of the container that was started before the first run."""
    return int(host.file("/root/evidence/job").content_string)


@pytest.fixture
def job_may_open_its_gpu(host, job):
    """No driver stands behind the device, so an open that the cgroup permits finds no such device."""
    opened = host.run("docker exec job cat /dev/nvidiactl").stderr
    assert "No such device" in opened or "not permitted" in opened
    return "No such device" in opened
