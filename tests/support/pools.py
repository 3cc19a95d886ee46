"""A pool's member, made from a node's answer without Ansible."""

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.members import Member, MemberSurvey
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.pools import PoolTerms


def member_of(host, answer, workload, strategy=None, nonce=""):
    return Member.parse(MemberSurvey(PoolTerms.of(host, {}, None), strategy, False, answer), workload, nonce)
