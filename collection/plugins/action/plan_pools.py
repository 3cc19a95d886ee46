"""Plans every surveyed pool once, and later reserves their hosts and stores the plans."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from ..module_utils.core.errors import FarfleetError
from ..plugin_utils.actions import pools, reserving, scheduled_work
from ..plugin_utils.actions.base import Result
from ..plugin_utils.actions.surveying import SurveyingAction
from ..plugin_utils.ansible_adapter.action import warn
from ..plugin_utils.ansible_adapter.conversion import converted
from ..plugin_utils.concerns.reconcile.measured import Unprofiled
from ..plugin_utils.concerns.reconcile.pools import Pool, form_pools
from ..plugin_utils.inputs.manifest import Manifest, read_manifest
from ..plugin_utils.inputs.schemas import require_none
from ..plugin_utils.rollout.planned_pools import PlannedPools, PoolNews, PoolTimes
from ..plugin_utils.rollout.survey import RunPurpose, Survey


class ActionModule(SurveyingAction):
    def act(self) -> Result:
        if replied := scheduled_work.reply_if_asked(self) or reserving.reply_if_asked(self):
            return replied
        if self.arguments()["stage"] == "store":
            files = self.arguments()["files"]
            reserving.reserve(self, PlannedPools.from_json(self.registered("farfleet_pools")).reservations)
            pools.store_plans(self, files)
            return {"changed": bool(files), "paths": list(files)}
        return {"changed": False, **self._plan_all().to_json()}

    def _plan_all(self) -> PlannedPools:
        surveys = {survey.host: survey for survey in self.earlier_surveys()}
        if not any(survey.declared for survey in surveys.values()):
            warn("No host has a farfleet variable. Keep group_vars and host_vars beside the inventory.")
        terms = [survey.member.terms for survey in surveys.values() if survey.member]
        bystanders = {host for host, each in surveys.items() if not (each.member or each.failures or each.repair)}
        read, planned = cache(read_manifest), PlannedPools()
        plan_files: dict[str, str] = {}
        for pool in form_pools(terms, self.variables["groups"]):
            try:
                require_none(fault.as_error() for fault in pool.faults(bystanders, plan_files))
                planned = planned.plus(self._plan(pool, surveys, read))
            except FarfleetError as error:
                news = PoolNews(failure=error.failure)
                if isinstance(error, Unprofiled) and self.purpose is not RunPurpose.PLAN:
                    news = PoolNews(profiling=error.step)
                hosts = [each.host for each in pool.terms]
                # A sick host is named for its own fault.
                healthy = [host for host in hosts if not self._is_sick(surveys[host])]
                planned = planned.plus(PlannedPools(dict.fromkeys(healthy or hosts, news)))
        for note in planned.notes:
            warn(note)
        return planned

    def _plan(self, pool: Pool, surveys: Mapping[str, Survey], read: Callable[[Path], Manifest]) -> PlannedPools:
        declaration = converted("reconcile", self.templated_for(pool.first.host, "farfleet_reconcile"))
        workload = pools.load_workload(self, declaration, read)
        members = {each.host: member for each in pool.terms if (member := surveys[each.host].member)}
        if self.purpose is RunPurpose.TIMES:
            source = declaration["workload"]
            path = str(self.find_file(source)) if isinstance(source, str) else None
            return PlannedPools(times={pool.name: PoolTimes(path, pools.measured_in(workload, members.values()))})
        sick = {host for host in members if self._is_sick(surveys[host])}
        # The fault of a host that is not skipped stops the run, and no plan should be made without it.
        if sick == members.keys() or not all(surveys[host].skips for host in sick):
            return PlannedPools()
        marked = pools.hosts_under_repair(self, (host for host in pool.hosts if host not in members))
        decision, files = pools.plan_pool(
            self, declaration, workload, pool.hosts, members.values(), sick=sick, under_repair=marked
        )
        # The survey has previewed the share that each host stored last.
        news = {
            host: PoolNews(share)
            for host, share in decision.shares.items()
            if share != members[host].latest_share or host in decision.outdated
        }
        plans = {pool.name: decision.plan} if self.purpose is RunPurpose.PLAN else {}
        if plans:
            self._tell_manifest(declaration["workload"])
        return PlannedPools(news, files, plans, tuple(decision.notes), reservations=decision.reservations)

    def _tell_manifest(self, source: object) -> None:
        """An inline manifest has `env` values, so `farfleet export` gets it in a private file and not in a result."""
        if path := self.templated("farfleet_survey_manifest_to"):
            found = str(self.find_file(source).absolute()) if isinstance(source, str) else source
            Path(path).write_text(json.dumps(found))

    def _is_sick(self, survey: Survey) -> bool:
        """Whether its GPUs cannot be planned for, or the run will skip it for another concern's fault.

        The preview of the stored share does not count: it may fail for a card that a new plan does without.
        """
        others = (each.failure for name, each in survey.previews.items() if name != "reconcile")
        return bool(survey.faults) or (survey.skips and self.purpose is not RunPurpose.PLAN and any(others))
