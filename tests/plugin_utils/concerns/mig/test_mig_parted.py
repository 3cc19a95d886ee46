from collections import Counter

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mig.mig_parted import export_config
from tests.support.mig import H100, converged, make_node, node_info, refused
from tests.support.mig_declaration import faults, node_options

FILE = """\
version: v1
mig-configs:
  all-disabled:
    - devices: all
      mig-enabled: false
  all-enabled:
    - devices: all
      mig-enabled: true
      mig-devices: {}
  all-balanced:
    - device-filter: "0x20B710DE"
      devices: all
      mig-enabled: true
      mig-devices: {1g.6gb: 2, 2g.12gb: 1}
    - device-filter: ["0x233010DE", "0x233110DE"]
      devices: all
      mig-enabled: true
      mig-devices: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}
  custom:
    - devices: all
      mig-enabled: true
      mig-devices: {1c.3g.40gb: 3, 2g.20gb: 0}
    - devices: [1, 7]
      mig-enabled: false
"""


def declare(tmp_path, text=FILE, **config):
    path = tmp_path / "config.yaml"
    path.write_bytes(text.encode())
    return {"mig_parted": {"file": str(path), **config}}


def one(entry):
    return f"version: v1\nmig-configs:\n  only:\n    - {{{entry}}}\n"


def devices(node):
    return [Counter(device.name for device in node.devices(gpu)) for gpu in range(len(node.models))]


def test_filters_choose_cards_and_others_are_left_alone(tmp_path):
    node = make_node(tmp_path, H100, "A30", "L4", "H200")
    converged(node, **node_options(declare(tmp_path, config="all-balanced")))
    assert devices(node) == [{"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}, {"1g.6gb": 2, "2g.12gb": 1}, {}, {}]
    assert node.mode(3) == (False, False)


def test_the_last_entry_wins_and_split_devices_share_an_instance(tmp_path):
    node = make_node(tmp_path, H100, "A30", "L4")
    declaration = declare(tmp_path, config="custom")
    assert faults(declaration, gpus=(MODELS[H100], MODELS["A30"])) == []
    converged(node, **node_options(declaration))
    assert node.layout(0) == ["3g.40gb@4:1c,1c,1c"]
    assert {call.gpu for call in node.calls()} == {0}


def test_no_devices_means_none_and_an_edit_under_one_name_converges(tmp_path):
    node = make_node(tmp_path, ["7g.80gb@0"])
    converged(node, **node_options(declare(tmp_path, config="all-enabled")))
    assert (node.layout(0), node.mode(0)) == ([], (True, True))
    converged(node, **node_options(declare(tmp_path, FILE.replace("{}", "{3g.40gb: 2}"), config="all-enabled")))
    assert devices(node) == [{"3g.40gb": 2}]


@pytest.mark.parametrize(
    ("device_filter", "matches"),
    [
        ("0x233010DE", True),
        ("'0x233010de'", True),
        ("'0x233010DE:SUBSYSTEM'", True),
        ("'0x233010DE:0x000010DE'", False),
        ("[]", True),
        ("''", True),
    ],
)
def test_forms_of_a_filter(tmp_path, device_filter, matches):
    node = make_node(tmp_path, H100)
    device_filter = device_filter.replace("SUBSYSTEM", node_info(node)["gpus"][0]["pci_subsystem_id"])
    text = one(f"devices: all, device-filter: {device_filter}, mig-enabled: on, mig-devices: {{}}")
    converged(node, **node_options(declare(tmp_path, text)))
    assert node.mode(0) == (matches, matches)


def test_a_card_without_mig_named_by_index_is_an_error_at_its_line(tmp_path):
    declaration = declare(tmp_path, one("devices: [0], mig-enabled: true, mig-devices: {}"))
    assert (
        "config.yaml:4: mig-configs.only[0]: GPU 0"
        in refused(make_node(tmp_path, "L4"), **node_options(declaration))["msg"]
    )


def test_a_layout_is_checked_against_declared_gpus(tmp_path):
    (fault,) = faults(declare(tmp_path, config="custom"), gpus=(MODELS["A100-40GB"],))
    assert "config.yaml:20: mig-configs.custom[0]: GPU 0" in fault
    assert "Did you mean 1c.3g.20gb?" in fault


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    clean = node_options(declare(tmp_path, config="all-balanced"))
    assert node_options(declare(tmp_path, "\ufeff" + FILE.replace("\n", "\r\n"), config="all-balanced")) == clean


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "config", "message"),
    [
        (FILE, {}, "4 configs and `config` names none. Use one of: all-disabled"),
        (FILE, {"config": "all-balance"}, "Did you mean all-balanced?"),
        (FILE.replace("v1", "v2"), {}, "config.yaml:1: version: only version v1"),
        (FILE.replace("mig-configs", "mig_configs"), {}, "Did you mean mig-configs?"),
        (FILE.replace("all-enabled", "custom"), {}, "config.yaml:19: the key 'custom' is repeated"),
        ("", {}, "not a mig-parted file"),
        ("version: v1\nmig-configs: {}", {}, "no configs"),
        ("kind: ConfigMap\ndata: {}", {}, "this is a ConfigMap"),
        (BOMB, {}, "exceeds the limit"),
        (one("devices: all"), {}, "'mig-enabled' is missing"),
        (one("devices: all, mig-enabled: maybe"), {}, "Write true or false"),
        (one("devices: all, mig-enabled: false, mig-device: {}"), {}, "Did you mean mig-devices?"),
        (one("devices: all, mig-enabled: true"), {}, "mig-devices is missing"),
        (one("devices: all, mig-enabled: no, mig-devices: {1g.5gb: 1}"), {}, "while mig-enabled is false"),
        (one("devices: all, mig-enabled: true, mig-devices: {1g.5gb: 0}"), {}, "every count is 0"),
        (one("devices: all, mig-enabled: true, mig-devices: {1g.5gb: -1}"), {}, "0 or more"),
        (one("devices: all, mig-enabled: false, device-filter: H100"), {}, "'H100' is not a PCI id"),
    ],
)
def test_a_faulty_file(tmp_path, text, config, message):
    (fault,) = faults(declare(tmp_path, text, **config))
    assert "config.yaml" in fault
    assert message in fault


@pytest.mark.parametrize(
    "gpus", [(["7g.80gb@0"], ["7g.80gb@0"]), (["1g.10gb+me@0", "3g.40gb@4:2c,1c"], H100, [], "A30", "L4")]
)
def test_an_export_describes_its_node_and_lays_out_another_like_it(tmp_path, gpus):
    source = make_node(tmp_path, *gpus)
    blank = make_node(tmp_path, *source.models)
    options = node_options(declare(tmp_path, yaml.safe_dump(export_config(node_info(source)["gpus"], "current"))))
    converged(source, **options)
    converged(blank, **options)
    assert (source.calls(), devices(blank)) == ([], devices(source))


def test_an_export_is_in_mig_parteds_own_terms(tmp_path):
    gpus = node_info(make_node(tmp_path, ["3g.40gb@0", "3g.40gb@4"], "A30", "L4"))["gpus"]
    assert export_config(gpus, "current") == {
        "version": "v1",
        "mig-configs": {
            "current": [
                {"device-filter": "0x233010DE", "devices": "all", "mig-enabled": True, "mig-devices": {"3g.40gb": 2}},
                {"device-filter": "0x20B710DE", "devices": "all", "mig-enabled": False},
                {"devices": [2], "mig-enabled": False},
            ]
        },
    }
    with pytest.raises(FarfleetError, match="no MIG-capable GPU"):
        export_config(gpus[2:], "current")
