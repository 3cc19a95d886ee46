"""Reads a host for `farfleet demand`, which must work before the workload's manifest exists."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils.core.errors import FarfleetError, failure_in
from ...module_utils.core.request import Request
from ...module_utils.core.steps import OptIn, Policy
from ...module_utils.transport.survey import SurveyAnswer, SurveyRequest
from ..concerns.declarations import options_for_node
from ..concerns.reconcile.declaration import is_absent
from ..concerns.reconcile.members import Member
from ..concerns.scheduler.declaration import cluster_for, declared
from ..inputs.variables import repair_reason
from ..rollout.cluster_host import ClusterHost
from . import pools
from .base import FarfleetAction
from .surveying import out_of_reach


def cluster_host(action: FarfleetAction) -> ClusterHost | None:
    """Return None unless the host's scheduler is Kubernetes. A wrong declaration raises, and a sick node does not."""
    context = action.context("scheduler")
    scheduler = declared(context)
    if not (scheduler and scheduler.is_kubernetes):
        return None
    host = ClusterHost(action.host_name, scheduler, cluster_for({}, context))
    declaration = action.variable("farfleet_reconcile")
    requests = _requests(action, declaration)
    if declaration is None or is_absent(declaration):
        declaration = {}
    else:
        group = declaration.get("pool")
        members = list(map(str, action.variables["groups"][group])) if group else [host.host]
        host = replace(host, pool=group or host.host, pool_hosts=members)
    if reason := repair_reason(action.variable):
        return replace(host, fault=f"it is under repair ({reason})")
    try:
        return _with_gpus(action, host, declaration, requests)
    except AnsibleError as error:
        return replace(host, fault=out_of_reach(error).cause)
    except FarfleetError as error:
        if error.failure.blames_declaration:
            raise
        return replace(host, fault=error.cause)


def _requests(action: FarfleetAction, declaration: Any) -> list[Request]:
    """With no workload declared, every GPU that can have MIG is taken to be meant for the one to come."""
    context = action.context("reconcile")

    def find_file(name: str) -> Path:
        return Path(name) if name == declaration["workload"] else context.find_file(name)

    options = {}
    if declaration is not None:
        options = options_for_node("reconcile", declaration, replace(context, find_file=find_file))
    if declaration is None or is_absent(declaration):
        return [Request(pools.MEMBER, {"mig_strategy": None})]
    requests, mig = [Request(pools.MEMBER, options)], action.variable("farfleet_mig")
    if mig is not None:
        # Ask which GPUs `farfleet_mig` claims, whether or not it may yet change them.
        claims = options_for_node("mig", mig, action.context("mig"))
        requests.insert(0, Request("mig", claims, Policy(frozenset(OptIn))))
    return requests


def _with_gpus(
    action: FarfleetAction, host: ClusterHost, declaration: Mapping[str, Any], requests: list[Request]
) -> ClusterHost:
    result = action.ask_node(SurveyRequest(requests).as_request())
    if failure := failure_in(result):
        raise failure.as_error()
    preview = SurveyAnswer.from_json(result).previews[pools.MEMBER]
    if preview.failure:
        raise preview.failure.as_error()
    member = pools.as_member(action, declaration, requests[-1], preview)
    if member.answer.failure:
        raise member.answer.failure.as_error()
    gpus, share = member.answer.gpus, member.latest_share
    if declaration:
        usable = {gpu.uuid for gpu in Member.parse(member, share.workload if share else "").gpus}
    else:
        usable = {gpu["uuid"] for gpu in gpus if gpu["mig_capable"]}
    own, others = ([gpu for gpu in gpus if (gpu["uuid"] in usable) == is_own] for is_own in (True, False))
    return replace(host, gpus=own, other_gpus=others)
