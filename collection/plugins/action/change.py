"""Takes one host through its change in site.yml, and notes how far it has got."""

from collections.abc import Callable, Mapping
from functools import cached_property

from ansible.errors import AnsibleError

from ..module_utils.core.errors import Failure, FarfleetError, Relayed, error_of_task, explained, failure_in
from ..module_utils.core.outcome import combined
from ..plugin_utils.actions import run_notes
from ..plugin_utils.actions.base import Result
from ..plugin_utils.actions.converging import converge_concerns, readable_diff
from ..plugin_utils.actions.crashes import Crashed
from ..plugin_utils.actions.guarding import Guard
from ..plugin_utils.actions.surveying import SurveyingAction, out_of_reach
from ..plugin_utils.ansible_adapter.action import show_warnings, warn
from ..plugin_utils.rollout.node_change import NodeChange
from ..plugin_utils.rollout.report import as_one_failure
from ..plugin_utils.rollout.survey import Survey
from ..plugin_utils.rollout.turns import TurnState


class ActionModule(SurveyingAction):
    def act(self) -> Result:
        stage: Callable[[], Result] = getattr(self, f"_{self.arguments()['stage']}")
        result = self._tried(stage)
        if not result.get("changed"):
            show_warnings(result.get("warnings", ()))
        failure = failure_in(result)
        return {"changed": bool(result.get("changed")), **_failed(failure)} if failure else result

    @cached_property
    def _change(self) -> NodeChange:
        return NodeChange.from_json(self.templated("farfleet_change"))

    @cached_property
    def _before(self) -> Survey:
        return self.earlier_survey()

    @cached_property
    def _guard(self) -> Guard:
        return Guard(self, self._change, self._before)

    def _tried(self, stage: Callable[[], Result]) -> Result:
        """A host that Ansible finds unreachable would skip `rescue`, and an error in `rescue` would skip the report."""
        try:
            return stage()
        except AnsibleError as error:
            return out_of_reach(error, self.host_name).as_result()
        except (FarfleetError, OSError) as error:
            return explained(error).as_result()

    def _begin(self) -> Result:
        run_notes.note(self.host_name)
        if problems := self._guard.reasons_to_skip():
            run_notes.note(self.host_name, has_ended=True)
            raise as_one_failure(problems).as_error()
        return {**self._guard.begin(), "diff": []}

    def _converge(self) -> Result:
        # Until the node has answered, nobody knows how far it got.
        run_notes.note(self.host_name, has_changed=True)
        result = _as_one(converge_concerns(self, self._before, self._change.first_concerns))
        run_notes.note(self.host_name, result.get("unverified", ()), has_changed=_may_have_changed(result))
        return result

    def _finish(self) -> Result:
        has_changed = self._change.is_guarded or self._has_changed()
        # From here on, a failure is that of a change.
        run_notes.note(self.host_name, has_changed=True)
        if self._change.is_guarded:
            self._guard.verify()
        result = _as_one(converge_concerns(self, self._before, self._change.last_concerns))
        if self._change.is_guarded and not result.get("failed"):
            run_notes.note(self.host_name, has_ended=True)
            result = combined({**result, "diff": {}}, self._guard.end()) | {"diff": result["diff"]}
        unverified = [reason for each in (*self._mlu_results(), result) for reason in each.get("unverified", ())]
        if not result.get("failed"):
            run_notes.note(
                self.host_name, unverified, state=TurnState.DONE, has_changed=has_changed or result["changed"]
            )
        return result

    def _recover(self) -> Result:
        """It never fails. The report does that, with what went wrong here added."""
        failure, turn = self._rescued_failure(), run_notes.note(self.host_name)
        is_due = self._change.is_guarded and not turn.has_ended
        result = self._tried(self._guard.recover) if is_due else {}
        if stuck := failure_in(result):
            warn(str(stuck))
            failure = Relayed(failure, stuck, kind=failure.kind).failure
        has_changed = self._has_changed()
        state = TurnState.SKIPPED if self._before.skips and not (has_changed or stuck) else TurnState.FAILED
        run_notes.note(self.host_name, state=state, has_changed=has_changed, failure=failure)
        return {"changed": bool(result.get("changed")), "warnings": result.get("warnings", [])}

    def _note_batch(self) -> Result:
        run_notes.note(self.host_name, state=TurnState.DONE, failure=self._rescued_failure())
        return {"changed": False}

    def _fail(self) -> Result:
        return Failure.from_json(self.registered("farfleet_report")["failures"][self.host_name]).as_error().as_result()

    def _rescued_failure(self) -> Failure:
        return error_of_task(self.registered("ansible_failed_result")).failure

    def _has_changed(self) -> bool:
        return run_notes.note(self.host_name).has_changed or any(map(_may_have_changed, self._mlu_results()))

    def _mlu_results(self) -> list[Result]:
        """The plugin's task runs between two stages."""
        ran = "mlu" in self._change.concerns and "farfleet_mlu_result" in self.variables
        return [self.registered("farfleet_mlu_result")] if ran else []


def _may_have_changed(result: Result) -> bool:
    """After a crash, or an error of Ansible's own, nobody knows."""
    is_unexplained = result.get("error", {}).get("kind") in (None, Crashed.kind)
    return bool(result.get("changed") or (result.get("failed") and is_unexplained))


def _as_one(results: Mapping[str, Result]) -> Result:
    """Join the concerns' results into a task's."""
    changed = any(result.get("changed") for result in results.values())
    if failed := next((result for result in results.values() if result.get("failed")), None):
        return {**failed, "changed": changed}
    return {
        "changed": changed,
        "concerns": {name: {**result, "failed": False} for name, result in results.items()},
        "warnings": [warning for result in results.values() for warning in result.get("warnings", ())],
        "unverified": [reason for result in results.values() for reason in result.get("unverified", ())],
        "diff": readable_diff(results),
    }


def _failed(failure: Failure) -> Result:
    """Ansible prints the whole of a failed result, so this has no more than the message."""
    return {"failed": True, "msg": str(failure), "error": {"kind": failure.kind}}
