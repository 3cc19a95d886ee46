import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.converge import converge
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import groups
from tests.support.mlu import ABSENT, DEFAULT, MAIN, SHARING


def render(folder, check=False, **hosts):
    """Give each host its turn, and return whether any changed something."""
    plugin_hosts = groups.assign(
        groups.PluginHost(host, {**each, "render_to": str(folder)}) for host, each in hosts.items()
    )
    resources = [
        groups.resource_for(each, groups.group_of([each], plugin_hosts, hosts), Policy())
        for each in plugin_hosts.values()
    ]
    results = [converge([resource], Policy(), check_mode=check) for resource in resources]
    return any(result["changed"] for result in results)


def kinds(folder):
    return {path.stem: [each["kind"] for each in yaml.safe_load_all(path.read_text())] for path in folder.iterdir()}


def test_files_follow_the_pools(tmp_path):
    folder = tmp_path / "mlu"
    sharing = ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "DaemonSet"]
    assert render(folder, check=True, a=DEFAULT)
    assert not folder.exists()
    for hosts, expected in (
        ({"a": DEFAULT, "b": DEFAULT}, {MAIN: ["DaemonSet"]}),
        ({"a": DEFAULT, "b": SHARING}, {MAIN: ["DaemonSet"], "cambricon-device-plugin-dynamic-smlu": sharing}),
        ({"a": SHARING, "b": SHARING}, {MAIN: sharing}),
        ({"a": ABSENT, "b": DEFAULT}, {MAIN: ["DaemonSet"]}),
        ({"a": ABSENT, "b": ABSENT}, {}),
    ):
        assert render(folder, **hosts)
        assert kinds(folder) == expected
        assert not render(folder, **hosts)


def test_a_checkout_with_other_line_endings_is_no_change(tmp_path):
    render(tmp_path, a=SHARING)
    path = tmp_path / f"{MAIN}.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert not render(tmp_path, a=SHARING)


def test_somebody_elses_file_is_left_alone(tmp_path):
    path = tmp_path / f"{MAIN}.yaml"
    path.write_text("kind: Theirs\n")
    with pytest.raises(Refused, match="takeover"):
        render(tmp_path, a=SHARING)
    assert not render(tmp_path, a=ABSENT)
    assert path.read_text() == "kind: Theirs\n"


def test_an_old_plugin_gets_no_flag_or_probe_that_it_lacks(tmp_path):
    render(tmp_path, a={"mode": "sriov", "plugin_version": "1.1.3", "virtualization_num": 2})
    (container,) = yaml.safe_load((tmp_path / f"{MAIN}.yaml").read_text())["spec"]["template"]["spec"]["containers"]
    assert container["args"] == ["--mode=sriov", "--virtualization-num=2"]
    assert "livenessProbe" not in container
