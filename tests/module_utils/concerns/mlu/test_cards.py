import pytest

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.mlu import cnmon, facts
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from farfleet.simulator import SimulatedNode, mlu

SHARING = {"mode": "dynamic-smlu", "memory_unit_mib": 256}
DEFAULT = {"mode": "default"}
ABSENT = {"state": "absent"}


@pytest.fixture
def node(tmp_path):
    made = SimulatedNode.create(tmp_path / "node", programs=["cnmon"], systemd=False)
    mlu.install(made.root)
    with made.activate():
        yield made


def run(options, check=False, **policy):
    return agent.handle(Request("mlu", options, Policy.from_json(policy)), check_mode=check)


def describe():
    return facts.describe(Host.local(read_only=True))


def edit_card(node, index, **changes):
    with mlu.editing(node.root) as state:
        state["cards"][index].update(changes)


def test_check_apply_repeat_drift_and_return(node):
    preview = run(SHARING, check=True)
    assert mlu.load(node.root)["calls"] == []
    assert not node.path(facts.RECORD.path).exists()
    result = run(SHARING)
    assert result == preview
    assert mlu.load(node.root)["calls"] == ["set -c 0 -smlu on", "set -c 1 -smlu on"]
    assert [card["vmemory"] for card in result["cards"]] == [91, 91]
    assert result["diff"]["after"]["mlu_cards"]["MLU 1"] == "sMLU on"
    assert not run(SHARING)["changed"]
    assert describe()["mode"] == "dynamic-smlu"

    edit_card(node, 1, mode="FULL")
    assert describe()["mode"] is None
    assert [step["target"] for step in run(SHARING)["steps"]] == ["MLU 1"]
    assert run(DEFAULT)["changed"]
    assert mlu.modes(node.root) == ["FULL", "FULL"]


def test_absent_puts_back_what_was_found_even_after_a_kill(node, monkeypatch):
    edit_card(node, 0, mode="SMLU")
    set_smlu = cnmon.set_smlu

    def set_and_die(*arguments):
        set_smlu(*arguments)
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(cnmon, "set_smlu", set_and_die)
        run(SHARING)
    run(DEFAULT)
    assert run(ABSENT)["changed"]
    assert mlu.modes(node.root) == ["SMLU", "FULL"]
    assert not node.path(facts.RECORD.path).exists()
    assert not run(ABSENT)["changed"]


@pytest.mark.parametrize(("fault", "kind"), [("refuse", "failed"), ("ignore", "not_converged")])
def test_a_card_that_fails_takes_the_others_back(node, fault, kind):
    edit_card(node, 1, fault=fault)
    result = run(SHARING)
    assert (result["error"]["kind"], result["restored"]) == (kind, True)
    assert mlu.modes(node.root) == ["FULL", "FULL"]
    assert not node.path(facts.RECORD.path).exists()


def test_a_busy_card_is_never_changed(node):
    mlu.start_process(node.root, 1, 4242, "/usr/bin/python serve.py --key=hunter2")
    result = run(SHARING, allow=["drain"])
    assert "MLU 1: refusing to turn sMLU on, because it is in use by pid 4242 (python)" in result["msg"]
    assert "hunter2" not in str(result)
    assert mlu.load(node.root)["calls"] == []


def test_under_a_scheduler_an_idle_card_needs_a_drain(node):
    assert run(SHARING, scheduler="kubernetes")["error"]["kind"] == "refused"
    assert not run(DEFAULT, scheduler="kubernetes").get("failed")
    assert run(SHARING, scheduler="kubernetes", allow=["drain"])["changed"]


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"driver": "5.10.22"}, "needs driver 5.10.27, not 5.10.22"),
        ({"cntoolkit": "2.5.3"}, "needs a cntoolkit above 2.5.3"),
        ({"model": "MLU270-X5K"}, "no sMLU for the MLU270-X5K"),
        ({"count": 0}, "cnmon shows no card"),
    ],
)
def test_unfit_hardware_is_refused(node, hardware, message):
    mlu.install(node.root, **hardware)
    result = run(SHARING)
    assert message in result["msg"]
    assert not result["changed"]


def test_an_old_driver_still_serves_whole_cards(node):
    mlu.install(node.root, driver="5.10.13")
    assert run(DEFAULT)["driver_version"] == "5.10.13"
    assert "device_type: mlu370" in run({**DEFAULT, "device_type": "mlu590"})["msg"]


def test_what_is_unconfirmed_is_a_warning(node):
    node.path(facts.TOOLKIT_FILE).unlink()
    mlu.install(node.root, 1, model="MLU590-M9", cntoolkit=None)
    warnings = " ".join(run(SHARING, check=True)["warnings"])
    for expected in ("has 2 MLUs, but cnmon shows 1", "cntoolkit version is unchecked", "MLU370 only"):
        assert expected in warnings


def test_unknown_output_changes_nothing_and_is_reported_as_a_fact(node):
    edit_card(node, 1, mode="SPLIT")
    assert "not understood" in run(SHARING)["msg"]
    assert mlu.load(node.root)["calls"] == []
    found = describe()
    assert ("SPLIT" in found["error"], len(found["pci_addresses"])) == (True, 2)


def test_virtual_functions_are_not_cards_and_no_cnmon_is_named(node):
    node.path("/sys/bus/pci/devices/0000:c4:00.0/physfn").mkdir()
    node.remove_program("cnmon")
    assert describe()["pci_addresses"] == ["0000:c1:00.0"]
    assert "`cnmon` is not on PATH" in run(DEFAULT)["msg"]


def test_smlu_comes_back_at_boot(tmp_path):
    node = SimulatedNode.create(tmp_path / "node", programs=["cnmon"])
    mlu.install(node.root, 1)
    with node.activate():
        assert run(SHARING)["persistent"]
        assert not node.reboot()
        assert mlu.load(node.root)["calls"] == ["set -c 0 -smlu on"] * 2
        assert mlu.modes(node.root) == ["SMLU"]
        run(DEFAULT)
    assert not node.path("/etc/systemd/system/farfleet-boot.service").exists()
