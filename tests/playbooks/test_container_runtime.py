import pytest

from tests.support.runtime import CONFIG_TOML, SPECIFICATION, Site, actions, site_config


@pytest.mark.slow
def test_site_converges_containerd_and_lists_the_new_instances(fleet):
    variables = {
        "farfleet_mig": {"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]},
        "farfleet_runtime": {"engine": "containerd", "default": True, "cdi": True},
    }
    site = Site(fleet.add("gpu", gpus=["A30"], variables=variables))
    site.install("containerd", {CONFIG_TOML: site_config(2)})

    fleet.site()

    assert site.running_with("containerd")["containerd"]["default_runtime_name"] == "nvidia"
    assert [uuid in site.read(SPECIFICATION) for uuid in site.node.uuids().values()] == [True, True]
    assert fleet.site().changed == []

    removal = fleet.tasks([{"farfleet.node.container_runtime": {"state": "absent"}}])

    [result] = [line["result"] for line in removal.results]
    assert actions(result) == ["configure", "restart", "release_cdi"]
    assert site.read(CONFIG_TOML) == site_config(2)
