import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Refused
from ansible_collections.farfleet.node.plugins.module_utils.core.outcome import Preview
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, OptIn, Step
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.membership import Membership
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import Survey
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.unattended import decide_alone


def context(**variables):
    def find_file(name):
        raise AssertionError(f"{name} was looked for")

    return Context("n1", {"farfleet_pull_mode": True, **variables}.get, find_file, str)


def decide(concern="mig", scheduler=None, refusal=None, **step):
    preview = Preview((Step("a", "GPU 0", "change", **step),), refusal=refusal and Refused(refusal, remedy="").failure)
    previews = {"cpusets": Preview((Step("a", "slice", "make"),)), concern: preview, "labels": Preview()}
    membership = Membership.of(context(farfleet_scheduler=scheduler and {"name": scheduler}))
    return decide_alone(Survey("n1", previews=previews, membership=membership))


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
    assert result.changes["n1"].concerns == ["cpusets", *([] if reason else ["mig"]), "labels"]
    assert [reason in text for text in result.warnings] == ([True] if reason else [])


def test_a_node_that_pulls_has_no_cluster_and_may_not_drain_or_reboot():
    own = context(farfleet_scheduler={"name": "kubernetes", "kubeconfig": "admin.conf"}, farfleet_labels={"via": "api"})
    membership = Membership.of(own)
    assert (membership.cluster, membership.labels.cluster) == (None, None)
    assert own.policy({"allow": ["drain", "restart", "reboot"]}).allow == {OptIn.RESTART}
