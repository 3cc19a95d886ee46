"""Guards the change of a node that has a scheduler: takes it out of service, and puts it back if it is fit."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from ansible.errors import AnsibleError

from ...module_utils.core.converge import converge
from ...module_utils.core.errors import Failure, InvalidInput, NotConverged
from ...module_utils.core.outcome import Outcome, combined
from ...module_utils.core.request import Request
from ...module_utils.core.steps import Policy
from ...module_utils.history.entries import Ending
from ...module_utils.registry import CONCERNS
from ..concerns.labels.node_labels import with_derived
from ..concerns.scheduler.declaration import Scheduler, declared
from ..concerns.scheduler.drainers import Drainer
from ..concerns.scheduler.nvidia.mig_manager import GIVE_BACK, TAKE_OVER, MigManager
from ..kubernetes.nodes import node_path
from ..rollout.gpu_offers import RESTART_PLUGIN
from ..rollout.node_change import NodeChange
from ..rollout.survey import Survey
from .base import Result
from .cluster import drainer_for
from .surveying import SurveyingAction, out_of_reach


@dataclass
class Guard:
    action: SurveyingAction
    change: NodeChange
    before: Survey

    def reasons_to_skip(self) -> list[Failure]:
        """Its turn may come hours after the survey, and a node that is sick when drained cannot be put back.

        A node that an earlier run left out of service is not skipped: later waves count on its return.
        """
        if not self.before.skips or self.change.is_unfinished or self.action.check_mode:
            return []
        now = self._survey_again()
        return now.problems if now.is_skipped else []

    def begin(self) -> Result:
        result: Result = {"changed": False}
        if self.change.drains:
            result = self._drainer.drain(self.change.baseline, self.change.returning if self.action.check_mode else ())
        elif self.change.restarts_plugin:
            self._drainer.announce(self.change.baseline)
        return self._with_mig_manager(result, TAKE_OVER)

    def verify(self) -> None:
        """Raise unless the concerns that change the node have converged. Those that describe it follow."""
        if not self.action.check_mode:
            changing = [name for name, concern in CONCERNS.items() if not concern.describes_node]
            self._require_converged(self._survey_again(), changing)

    def end(self) -> Result:
        if self.action.check_mode:
            restarts = Outcome(self.change.steps_for(RESTART_PLUGIN))
            result = self._drainer.resume() if self.change.is_unfinished else restarts.as_result()
        else:
            now = self._survey_again()
            result = self._put_back(now, has_failed=False)
            if not result.get("failed"):
                self._require_converged(now, CONCERNS)
        return self._with_mig_manager(result, GIVE_BACK)

    def recover(self) -> Result:
        """End a change that has failed."""
        return {"changed": False} if self.action.check_mode else self._put_back(self._survey_again(), has_failed=True)

    @cached_property
    def _scheduler(self) -> Scheduler:
        scheduler = declared(self.action.context("scheduler"))
        if scheduler is None:
            remedy = "Set it in the inventory, so that every play sees the same value."
            raise InvalidInput(
                "this variable was set when the run read the node, and is unset now",
                where="farfleet_scheduler",
                remedy=remedy,
            )
        return replace(scheduler, max_unavailable=self.change.max_unavailable)

    @cached_property
    def _drainer(self) -> Drainer:
        return drainer_for(self.action, self._scheduler, self.before.membership.cluster)

    def _with_mig_manager(self, result: Result, step: str) -> Result:
        """MIG Manager stops before the first change to a GPU, and starts after the last."""
        cluster = self.before.membership.cluster
        if result.get("failed") or cluster is None or not self.change.steps_for(step):
            return result
        resource = MigManager(cluster.connect(), self._scheduler, is_replaced=step == TAKE_OVER)
        return combined(result, converge([resource], Policy(), check_mode=self.action.check_mode))

    def _put_back(self, now: Survey, *, has_failed: bool) -> Result:
        recorded = self._drainer.baseline(now.drain_record)
        if reasons := now.reasons_to_stay_out({**self.change.baseline, **(recorded or {})}):
            self._drainer.keep_out()
            cluster = self.before.membership.cluster
            # A node that does not answer cannot show its record.
            stays_out = self.change.is_out and (recorded is not None or not cluster)
            consequence = f", so it stays {'cordoned' if cluster else 'drained'}" if stays_out else ""
            cause = f"it cannot be verified{consequence}: {'; '.join(reasons)}"
            raise self._unfinished(cause, "Repair the node and run again, which finishes the change.")
        if has_failed:
            self._refresh_derived_labels()
        if recorded is None:
            return {"changed": False}
        # A running batch changes the devices faster than a plugin could follow.
        return self._drainer.resume(None if now.is_repartitioning else now.cards)

    def _survey_again(self) -> Survey:
        try:
            return self.action.survey(self.before.share)
        except AnsibleError as error:
            return Survey(self.before.host, faults=(out_of_reach(error).failure,), skips=self.before.skips)

    def _refresh_derived_labels(self) -> None:
        """One concern may have changed before another failed, and the node is about to take work again."""
        wanted = self.before.membership.labels
        if wanted and wanted.cluster and wanted.derive:
            # Not the survey's labels: those are what the node would have if the change had worked.
            read = self.action.ask_node(Request("derived_labels"))
            if not read.get("failed"):
                api = wanted.cluster.connect()
                api.update(node_path(wanted.node_name), lambda node: with_derived(node, read["labels"]))

    def _require_converged(self, now: Survey, concerns: Collection[str]) -> None:
        left = [f"it has yet to {step.summary}" for name in concerns for step in now.converging_steps(name)]
        if now.problems or left:
            raise self._unfinished("; ".join([*map(str, now.problems), *left]), "Run again.")

    def _unfinished(self, cause: str, remedy: str) -> NotConverged:
        """The node has recorded its own steps as done, and cannot know that the change is not."""
        self.action.history.note(Ending.INCOMPLETE, cause)
        return NotConverged(cause, where=self.before.host, remedy=remedy)
