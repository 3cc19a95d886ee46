from pathlib import Path

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.runtime.declaration import NVIDIA_REPOSITORY
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document


def faults(options):
    context = Context("node", lambda name: None, Path, Document(None, "farfleet_runtime").locate)
    return [str(fault) for fault in faults_in("runtime", options, context)]


def toolkit(**options):
    return {"engine": "docker", "toolkit": {"version": "1.17.8", **options}}


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "docker", "default": True, "cdi": True},
        {"engine": "containerd", "cgroup_driver": "systemd", "allow": ["restart"]},
        {"state": "absent"},
        toolkit(version="1.18.0~rc.2-1", repository="http://mirror.example:8080/nvidia/"),
        toolkit(repository="file:///srv/mirror"),
        toolkit(repository="none"),
    ],
)
def test_good_declarations_pass(options):
    assert faults(options) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cdi": True}, "'engine' is missing"),
        ({"engine": "cri-o"}, "Did you mean crio?"),
        ({"engine": "docker", "cgroup_driver": "systemd"}, "only containerd"),
        ({"engine": "none", "default": True}, "no default runtime"),
        (toolkit(version=1.17), "one whole version"),
        (toolkit(version="latest"), "one whole version"),
        (toolkit(version="1.17.8\n"), "one whole version"),
        (toolkit(repository="https://mirror.example/a\ndeb http://other.example /"), "http, https or file URL"),
        (toolkit(repository="https://user:secret@mirror.example"), "no credentials"),
    ],
)
def test_bad_declarations_get_one_clear_fault(options, message):
    [fault] = faults(options)

    assert fault.startswith("farfleet_runtime")
    assert message in fault


def test_the_documented_repository_is_the_one_used():
    assert schemas.load("runtime")["properties"]["toolkit"]["properties"]["repository"]["default"] == NVIDIA_REPOSITORY
