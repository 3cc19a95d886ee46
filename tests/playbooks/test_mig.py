from farfleet.simulator import GpuSpec

CONFIG = """\
version: v1
mig-configs:
  halves:
    - {devices: all, mig-enabled: true, mig-devices: {3g.40gb: 2}}
"""


def test_the_modules_and_the_role_in_a_playbook_of_ones_own(fleet):
    node = fleet.add("gpu-01", [GpuSpec("H100-80GB", layout=["3g.40gb@4"])], systemd=False)
    kept = node.uuids(0)["3g.40gb@4"]
    node.occupy(0, "3g.40gb@4", name="train")
    fleet.write("files/config.yaml", CONFIG)
    fleet.declare("gpu-01", farfleet_mig={"gpus": [{"devices": "all", "placements": ["3g.40gb@0", "3g.40gb@4"]}]})
    halves = {"farfleet.node.mig": {"mig_parted": {"file": "config.yaml"}}}
    whole = {"farfleet.node.mig": {"gpus": [{"devices": [0], "profiles": {"7g.80gb": 1}}]}}
    run = fleet.tasks(
        [
            {**halves, "check_mode": True, "diff": True},
            halves,
            {"ansible.builtin.import_role": {"name": "farfleet.node.mig"}},
            {"farfleet.node.node_info": None},
            whole,
        ],
        fails=True,
    )
    preview, applied, repeated, refusal = (line["result"] for line in run.results if line["module"].endswith("mig"))
    assert preview["diff"]["after"]["GPUs"]["GPU 0"]["instances"] == ["3g.40gb@0", "3g.40gb@4"]
    assert (preview["steps"], applied["changed"], repeated["changed"]) == (applied["steps"], True, False)
    assert "(train)" in refusal["msg"]
    (info,) = (line["result"] for line in run.results if line["module"].endswith("node_info"))
    assert [instance["devices"][0]["uuid"] for instance in info["gpus"][0]["instances"]] == [
        node.uuids(0)["3g.40gb@0"],
        kept,
    ]
    assert [call.target for call in node.calls() if "GpuInstanceWithPlacement" in call.function] == ["3g.40gb@0"]


def test_a_staged_mode_waits_for_the_operator_where_ansible_cannot_reboot(fleet):
    node = fleet.add("gpu-01", ["A100-40GB"], systemd=False, virtualization="passthrough")
    task = {"farfleet.node.mig": {"gpus": [{"devices": "all", "enabled": True}], "allow": ["reboot"]}}
    assert "reboot it yourself" in fleet.tasks([task], fails=True).errors
    assert (node.mode(0), node.boots) == ((False, True), 0)
