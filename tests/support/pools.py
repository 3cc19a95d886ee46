"""A pool's member, made from a node's answer without Ansible."""

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.member_answer import MemberAnswer
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.members import Member, MemberSurvey
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.pools import PoolTerms


def member_of(host, answer, workload, strategy=None, nonce=""):
    surveyed = MemberSurvey(PoolTerms.of(host, {}, None), strategy, False, MemberAnswer.from_json(answer))
    return Member.parse(surveyed, workload, nonce)
