"""Plans every surveyed pool once, and later stores the plans."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from ..module_utils.core.errors import FarfleetError
from ..plugin_utils.actions import pools
from ..plugin_utils.actions.base import Result
from ..plugin_utils.actions.surveying import SurveyingAction
from ..plugin_utils.ansible_adapter.action import warn
from ..plugin_utils.ansible_adapter.conversion import converted
from ..plugin_utils.concerns.reconcile.measured import Unprofiled
from ..plugin_utils.concerns.reconcile.members import MemberSurvey
from ..plugin_utils.concerns.reconcile.pools import Pool, form_pools
from ..plugin_utils.inputs.manifest import Manifest, read_manifest
from ..plugin_utils.inputs.schemas import require_none
from ..plugin_utils.rollout.planned_pools import PlannedPools, PoolNews
from ..plugin_utils.rollout.survey import RunPurpose


class ActionModule(SurveyingAction):
    def act(self) -> Result:
        if self.arguments()["stage"] == "store":
            files = self.arguments()["files"]
            pools.store_plans(self, files)
            return {"changed": bool(files), "paths": list(files)}
        return {"changed": False, **self._plan_all().to_json()}

    def _plan_all(self) -> PlannedPools:
        surveys = {survey.host: survey for survey in self.earlier_surveys()}
        if not any(survey.declared for survey in surveys.values()):
            warn("No host has a farfleet variable. Keep group_vars and host_vars beside the inventory.")
        members = {host: survey.member for host, survey in surveys.items() if survey.member}
        read, planned = cache(read_manifest), PlannedPools()
        plan_files: dict[str, str] = {}
        for pool in form_pools((member.terms for member in members.values()), self.variables["groups"]):
            own = {terms.host: members[terms.host] for terms in pool.terms}
            bystanders = [host for host in pool.hosts if host in surveys and host not in own]
            # Their own failures will stop the run.
            if any(surveys[host].failures for host in bystanders):
                continue
            try:
                require_none(fault.as_error() for fault in pool.faults(bystanders, plan_files))
                planned = planned.plus(self._plan(pool, own, read))
            except FarfleetError as error:
                news = PoolNews(failure=error.failure)
                if isinstance(error, Unprofiled) and self.purpose is not RunPurpose.PLAN:
                    news = PoolNews(profiling=error.step)
                planned = planned.plus(PlannedPools(dict.fromkeys(own, news)))
        return planned

    def _plan(self, pool: Pool, members: Mapping[str, MemberSurvey], read: Callable[[Path], Manifest]) -> PlannedPools:
        declaration = converted("reconcile", self.templated_for(pool.first.host, "farfleet_reconcile"))
        workload = pools.load_workload(self, declaration, read)
        decision, files = pools.plan_pool(self, declaration, workload, pool.hosts, members.values())
        # The survey has previewed the share that each host stored last.
        news = {
            host: PoolNews(share)
            for host, share in decision.shares.items()
            if share != members[host].latest_share or host in decision.outdated
        }
        return PlannedPools(news, files, {pool.name: decision.plan} if self.purpose is RunPurpose.PLAN else {})
