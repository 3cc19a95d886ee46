"""Surveys a host for site.yml, and once the pools are planned, adds its share."""

from dataclasses import replace

from ansible.errors import AnsibleError

from ..module_utils.concerns.reconcile.plans.share import Share
from ..module_utils.concerns.reconcile.runner.report import FINISHED
from ..module_utils.core.outcome import Preview
from ..module_utils.core.steps import OptIn
from ..plugin_utils.actions.base import Result
from ..plugin_utils.actions.cluster_hosts import cluster_host
from ..plugin_utils.actions.surveying import SurveyingAction, out_of_reach
from ..plugin_utils.concerns.reconcile.declaration import waits
from ..plugin_utils.concerns.reconcile.report import awaited_tasks, batch_in, describe_share
from ..plugin_utils.rollout.planned_pools import PoolNews
from ..plugin_utils.rollout.survey import BatchWork, Survey


class ActionModule(SurveyingAction):
    def act(self) -> Result:
        arguments = self.arguments()
        if arguments["stage"] == "demand":
            host = cluster_host(self)
            return {"changed": False, "cluster_host": host and host.to_json()}
        # Faults are in the result and fail nothing yet, so that one run shows those of every host.
        if arguments["stage"] == "observe":
            return self._result(self.survey())
        return self._result(self._completed(self.earlier_survey(), PoolNews.from_json(arguments["news"])))

    def _result(self, survey: Survey) -> Result:
        return {"changed": False, "ansible_facts": dict(self.discovered), **survey.to_json()}

    def _completed(self, survey: Survey, news: PoolNews) -> Survey:
        try:
            survey = self.survey(news.share, survey) if news.share else survey
        except AnsibleError as error:
            # If this task failed for one host, Ansible would stop them all.
            survey = replace(survey, faults=(*survey.faults, out_of_reach(error).failure))
        share = news.share or (survey.member.latest_share if survey.member else None)
        preview = survey.preview("reconcile")
        if news.profiling:
            # The plan is made after profiling, in the last play.
            share, preview = None, Preview((news.profiling,), refusal=preview.refusal, failure=preview.failure)
        elif share and preview.values:
            preview = replace(preview, values={**preview.values, **describe_share(share, preview.values)})
        return replace(
            survey,
            previews={**survey.previews, "reconcile": preview} if "reconcile" in survey.previews else survey.previews,
            faults=(*survey.faults, news.failure) if news.failure else survey.faults,
            member=None,
            share=share,
            batch=self._batch_work(preview, share, profiles=news.profiling is not None),
        )

    def _batch_work(self, preview: Preview, share: Share | None, *, profiles: bool) -> BatchWork | None:
        """A batch that ended with failed tasks is waited for too, so that it goes on failing the run."""
        batch = batch_in(preview.values)
        has_ended = batch is not None and batch.state == FINISHED
        if not profiles and (not batch or (has_ended and not batch.unsuccessful)):
            return None
        declaration, context = self.variable("farfleet_reconcile"), self.context("reconcile")
        # The last play drains no node.
        allow = context.survey_policy(declaration).allow - {OptIn.DRAIN}
        wait = not profiles and (has_ended or waits(declaration, context))
        awaited = awaited_tasks(batch, share) if batch and share and wait else []
        return BatchWork(preview.values.get("workload"), wait, profiles, sorted(each.value for each in allow), awaited)
