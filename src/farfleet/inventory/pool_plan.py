"""Asks an inventory's pool for its plan, as `reconcile` would make it, or for its tasks' times. Changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.share import PoolPlan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.schemas import require_none
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.planned_pools import PlannedPools, PoolTimes
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.survey import RunPurpose, Survey

from .ansible_runs import TaskResult, preview_playbook
from .options import AnsibleOptions

Found = TypeVar("Found")


@dataclass(frozen=True)
class SurveyedPool:
    name: str
    plan: PoolPlan
    # By host, for those that answered.
    surveys: Mapping[str, Survey]
    # The hosts that have yet to get their share of this plan.
    behind: tuple[str, ...]


def plan_inventory(options: AnsibleOptions, pool: str | None, warn: Callable[[str], object]) -> PoolPlan:
    return survey_pool(options, pool, warn).plan


def survey_pool(options: AnsibleOptions, pool: str | None, warn: Callable[[str], object]) -> SurveyedPool:
    """`pool` is a group, or a host that is a pool by itself; it may be left out where there is only one."""
    results, planned = _survey(options, pool, RunPurpose.PLAN)
    name, plan = _only(planned.plans, results)
    if plan is None:
        raise Refused(
            "its plan is still current, but each host stores its own part of it, and not every host could be asked",
            where=f"pool {name}",
            remedy="Try again when all of them are reachable.",
        )
    for note in planned.notes:
        warn(note)
    behind = tuple(host for host, news in planned.news.items() if news.share)
    return SurveyedPool(name, plan, {each.host: each for each in _surveys(results)}, behind)


def times_in_inventory(options: AnsibleOptions, pool: str | None, warn: Callable[[str], object]) -> PoolTimes:
    results, planned = _survey(options, pool, RunPurpose.TIMES)
    _, times = _only(planned.times, results)
    silent = {each.host for each in results if each.status != "ok"}
    for host in sorted(silent.union(each.host for each in _surveys(results) if each.failures and not each.member)):
        warn(f"{host} could not be asked, so what it has measured is left out")
    return times


def _survey(options: AnsibleOptions, pool: str | None, purpose: RunPurpose) -> tuple[list[TaskResult], PlannedPools]:
    results = preview_playbook("survey", options.within(pool), {"farfleet_survey_purpose": purpose})
    succeeded = [each for each in results if each.status == "ok"]
    planned = next((PlannedPools.from_json(each.result) for each in succeeded if each.module == "plan_pools"), None)
    if planned is None:
        require_none(each.as_error() for each in results if each.status != "ok")
        planned = PlannedPools()
    require_none(each.as_error() for each in dict.fromkeys(news.failure for news in planned.news.values()) if each)
    return results, planned


def _surveys(results: Sequence[TaskResult]) -> list[Survey]:
    return [Survey.from_json(each.result) for each in results if each.status == "ok" and each.module == "survey"]


def _only(by_pool: Mapping[str, Found], results: Sequence[TaskResult]) -> tuple[str, Found]:
    if not by_pool:
        require_none(failure.on(survey.host).as_error() for survey in _surveys(results) for failure in survey.failures)
        raise InvalidInput("no host that answered has a workload", remedy="Declare `farfleet_reconcile`.")
    if len(by_pool) > 1:
        raise InvalidInput(f"there are several pools: {', '.join(by_pool)}", remedy="Choose one with --pool.")
    return next(iter(by_pool.items()))
