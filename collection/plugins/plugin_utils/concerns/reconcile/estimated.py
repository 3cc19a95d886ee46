"""Adds to each timed share the times by which its node may depart from the plan."""

from collections.abc import Sequence
from dataclasses import replace

from ...planner.estimates import estimates_for
from .decision import Decision
from .measured import times_at_hand
from .members import Member
from .workload import Workload


def with_estimates(decision: Decision, workload: Workload, members: Sequence[Member]) -> Decision:
    tasks = times_at_hand(workload, members)
    shares = dict(decision.shares)
    for member in members:
        own = (tasks[name] for name in shares[member.host].task_names if name in tasks)
        shares[member.host] = replace(shares[member.host], estimates=estimates_for(own, member.pool_gpus()))
    return replace(decision, shares=shares)
