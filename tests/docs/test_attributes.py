"""What the modules' pages say of options, async and action groups is what Ansible shows and does."""

import json

import yaml

from docs import write_reference
from tests.support.fleet import CHECKOUT

MODULES = write_reference.module_pages()
GROUP = "farfleet.node.converge"


def test_ansible_doc_shows_the_schemas_options_and_every_attribute(fleet):
    done = fleet.command("ansible-doc", "--json", *(f"farfleet.node.{name}" for name in MODULES))
    pages = {name.rpartition(".")[2]: page["doc"] for name, page in json.loads(done.stdout).items()}
    for name, expected in MODULES.items():
        assert pages[name].get("options", {}) == expected["options"], name
        assert pages[name]["attributes"] == expected["attributes"], name
        assert {"check_mode", "diff_mode", "async", "action_group"} <= set(pages[name]["attributes"]), name

    gpus, allow = (pages["mig"]["options"][name] for name in ("gpus", "allow"))
    assert (gpus["type"], gpus["elements"]) == ("list", "dict")
    assert {name: (option["type"], option["required"]) for name, option in gpus["suboptions"].items()} == {
        "devices": ("raw", True),
        "device_filter": ("raw", False),
        "enabled": ("bool", False),
        "profiles": ("dict", False),
        "placements": ("list", False),
    }
    assert (allow["elements"], allow["default"], "takeover" in allow["choices"]) == ("str", [], True)


def test_the_group_holds_the_modules_that_take_its_options():
    members = yaml.safe_load((CHECKOUT / "collection/meta/runtime.yml").read_text())["action_groups"]["converge"]
    assert members == [name for name, page in MODULES.items() if {"allow", "lock_timeout"} <= set(page["options"])]
    assert members == [
        name for name, page in MODULES.items() if GROUP in page["attributes"]["action_group"]["membership"]
    ]


def test_the_groups_defaults_reach_its_modules_and_no_other(fleet):
    node = fleet.add("a", ["A30"], systemd=False)
    gres = node.path("/etc/slurm/gres.conf")
    gres.parent.mkdir(parents=True, exist_ok=True)
    gres.write_text("# The site's own.\n")
    defaults = {f"group/{GROUP}": {"allow": "{{ ['takeover'] }}", "lock_timeout": 5}}
    write = {"format": "slurm"}

    refused = fleet.tasks(
        [{"farfleet.node.scheduler_config": {**write, "allow": []}}], module_defaults=defaults, fails=True
    )
    assert "takeover" in refused.errors
    assert gres.read_text() == "# The site's own.\n"

    # node_info refuses every option.
    fleet.tasks([{"farfleet.node.node_info": {}}, {"farfleet.node.scheduler_config": write}], module_defaults=defaults)
    assert "Name=gpu" in gres.read_text()


def test_every_module_refuses_async(fleet):
    fleet.add("a", ["A30"], systemd=False)
    run = fleet.tasks([{f"farfleet.node.{name}": {}, "async": 5, "ignore_errors": True} for name in MODULES])
    for name, page in MODULES.items():
        result = run.of(name)["a"]
        assert page["attributes"]["async"]["support"] == "none"
        assert "async" in result["msg"] and "support" in result["msg"], result
