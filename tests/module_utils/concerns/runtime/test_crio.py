import pytest

from farfleet.simulator import engines
from tests.support.runtime import NVIDIA_RUNTIME

DROP_IN = "/etc/crio/crio.conf.d/99-nvidia.toml"
PACKAGED = {
    "/etc/crio/crio.conf.d/10-crio.conf": (
        '[crio.runtime]\ndefault_runtime = "crun"\n'
        '[crio.runtime.runtimes.crun]\nruntime_path = "/usr/libexec/crio/crun"\nmonitor_path = "/usr/libexec/conmon"\n'
    )
}


@pytest.mark.parametrize("toolkit", ["1.17.8", "1.20.0"])
def test_a_drop_in_clones_the_packaged_runtime_and_is_reloaded(site, toolkit):
    site.install("crio", PACKAGED)
    engines.configure(site.root, "nvidia-ctk", version=toolkit)
    engines.run_container(site.root, "crio")
    before = site.files("etc")

    assert site.converge(engine="crio", default=True)["files"] == [DROP_IN]

    assert site.parsed(DROP_IN)["crio"]["runtime"] == {
        "default_runtime": "nvidia",
        "runtimes": {
            "nvidia": {"runtime_path": NVIDIA_RUNTIME, "runtime_type": "oci", "monitor_path": "/usr/libexec/conmon"}
        },
    }
    assert site.jobs() == ["reload crio.service"]
    assert site.running_with("crio")["crio"]["runtime"]["default_runtime"] == "nvidia"
    assert not site.converge(engine="crio", default=True)["changed"]
    site.converge(state="absent")
    assert site.files("etc") == before
    assert site.running_with("crio")["crio"]["runtime"]["default_runtime"] == "crun"


def test_a_release_that_cannot_be_asked_is_restarted_with_consent(site):
    site.install("crio", PACKAGED, version="1.25.0")
    engines.run_container(site.root, "crio")

    assert "restart crio, because it runs 1 container" in site.refusal(engine="crio")
    site.converge(engine="crio", allow=["restart"])

    assert "nvidia" in site.running_with("crio")["crio"]["runtime"]["runtimes"]


def test_a_later_drop_in_that_wins_is_named(site):
    site.install("crio", {"/etc/crio/crio.conf.d/zz-site.conf": '[crio.runtime]\ndefault_runtime = "crun"\n'})

    assert "out of /etc/crio/crio.conf.d/zz-site.conf" in site.refusal(engine="crio", default=True)


def test_removing_one_engine_leaves_the_other_and_the_specification(site):
    for engine in ("crio", "docker"):
        site.install(engine)
        site.converge(engine=engine, cdi=True)

    site.converge(engine="crio", state="absent")

    assert site.read(DROP_IN) is None
    assert not site.converge(engine="docker", cdi=True)["changed"]
