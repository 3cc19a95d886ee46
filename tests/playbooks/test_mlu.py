from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.clusters import ClusterFindings
from farfleet.simulator import mlu
from tests.support.kubernetes_mock import kubeconfig, mock_server, save, status
from tests.support.mlu import DEFAULT, MAIN, SHARING


def test_the_role_renders_two_pools_and_sets_the_cards(fleet):
    for name, declaration in (("whole", DEFAULT), ("shared", SHARING)):
        variables = {"farfleet_mlu": declaration | {"render_to": "manifests"}}
        mlu.install(fleet.add(name, variables=variables, programs=["cnmon"], systemd=False).root, 1)
    run = fleet.tasks([], roles=["farfleet.node.mlu"])
    assert [mlu.modes(node.root) for node in fleet.nodes.values()] == [["FULL"], ["SMLU"]]
    files = sorted(path.stem for path in (fleet.folder / "manifests").iterdir())
    assert files == [MAIN, "cambricon-device-plugin-dynamic-smlu"]
    assert run.of("mlu_plugin")["shared"]["hami_values"]["mluResourceName"] == "cambricon.com/vmlu"
    (audit,) = fleet.playbook("farfleet.node.audit").of("rollout").values()
    previews = {name: ClusterFindings.from_json(found).previews["mlu"] for name, found in audit["findings"].items()}
    assert previews == {name: Preview() for name in fleet.nodes}


def test_plain_tasks_report_a_cluster_out_of_reach_and_hosts_that_disagree(fleet):
    fleet.add("a", systemd=False, variables={"wanted": "default"})
    fleet.add("b", systemd=False, variables={"wanted": "mim"})
    tasks = [
        {"farfleet.node.mlu_plugin": DEFAULT | {"kubeconfig": str(fleet.folder / "missing")}, "ignore_errors": True},
        {"farfleet.node.mlu_plugin": DEFAULT | {"mode": "{{ wanted }}", "render_to": "manifests"}},
    ]
    errors = fleet.tasks(tasks, fails=True).errors
    assert errors.count("there is no such kubeconfig") == 2
    assert errors.count("Make them the same, or give one of them a `pool`") == 1


def test_the_role_puts_the_cards_back_when_the_plugin_cannot_be_deployed(fleet):
    def answer(request):
        if request.command != "GET":
            return status(403, "the cluster is frozen")
        node = {"metadata": {"name": "a", "labels": {}, "resourceVersion": "1"}, "spec": {}, "status": {}}
        items = [node] if request.path.startswith("/api/v1/nodes?") else []
        return 200, {**node, "items": items}, {}

    node = fleet.add("a", programs=["cnmon"], systemd=False)
    mlu.install(node.root, 1)
    with mock_server() as server:
        server.otherwise = answer
        path = save(fleet.folder / "kubeconfig", kubeconfig({"server": server.url}, {"token": "secret"}))
        fleet.declare("a", farfleet_mlu=SHARING | {"kubeconfig": str(path), "allow": ["drain"]})
        fleet.declare("a", farfleet_allow=["restart"])
        run = fleet.tasks([], roles=["farfleet.node.mlu"], fails=True)

    assert "the cluster is frozen" in run.errors
    assert run.of("mlu_plugin")["a"]["matching_cards"] == {"state": "absent", "allow": ["drain", "restart"]}
    # sMLU was turned on for the plugin, and then off again.
    assert (mlu.modes(node.root), len(mlu.load(node.root)["calls"])) == (["FULL"], 2)
