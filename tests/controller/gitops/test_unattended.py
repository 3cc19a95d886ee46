import pytest

from ansible_collections.farfleet.node.plugins.module_utils.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns import Context, policy_options
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.survey import Survey, membership
from ansible_collections.farfleet.node.plugins.plugin_utils.rolling.unattended import triage


def context(**variables):
    def find_file(name):
        raise AssertionError(f"{name} was looked for")

    return Context("n1", {"farfleet_pull_mode": True, **variables}.get, find_file, str)


def decide(concern="mig", scheduler=None, refusal=None, **step):
    preview = {"steps": [Step("a", "GPU 0", "change", **step).as_result()], **({"refusal": refusal} if refusal else {})}
    concerns = {"cpusets": {"steps": [Step("a", "slice", "make").as_result()]}, concern: preview, "labels": {}}
    belongs = membership(context(farfleet_scheduler=scheduler and {"name": scheduler}))
    return triage(Survey.parse("n1", {"concerns": concerns, "membership": belongs, "errors": []}))


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        ({"disruption": Disruption.INSTANCE_LOSS, "changes_devices": True}, None),
        ({"scheduler": "slurm", "changes_devices": True}, None),
        ({"needs": (OptIn.RESTART,)}, None),
        ({"needs": (OptIn.RESTART,), "scheduler": "slurm"}, "takes a drain"),
        ({"needs": (OptIn.DRAIN,)}, "takes a drain"),
        ({"occupants": ("pid 1",)}, "in use by pid 1"),
        ({"disruption": Disruption.REBOOT}, "takes a reboot"),
        ({"scheduler": "kubernetes", "changes_devices": True}, "device plugin"),
        ({"concern": "mlu"}, "device plugin"),
        ({"refusal": "add takeover"}, "add takeover"),
    ],
)
def test_what_a_node_leaves_to_a_controller(found, reason):
    result = decide(**found)
    assert result["converge"] == ["cpusets", *([] if reason else ["mig"]), "labels"]
    assert [reason in text for text in result["deferred"].values()] == ([True] if reason else [])


def test_a_node_that_pulls_has_no_cluster_and_no_leave_to_drain_or_reboot():
    own = context(farfleet_scheduler={"name": "kubernetes", "kubeconfig": "admin.conf"}, farfleet_labels={"via": "api"})
    belongs = membership(own)
    assert (belongs["cluster"], belongs["labels"]["cluster"]) == (None, None)
    assert policy_options(own, {"allow": ["drain", "restart", "reboot"]})["allow"] == ["restart"]
