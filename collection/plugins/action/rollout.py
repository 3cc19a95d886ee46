"""Decides which hosts change when, and prints that plan; at the end of the run, prints what became of it."""

from collections.abc import Sequence
from dataclasses import replace

from ..module_utils.core.errors import Refused
from ..plugin_utils.actions import run_notes
from ..plugin_utils.actions.base import Result
from ..plugin_utils.actions.mlu_hosts import preview_plugins
from ..plugin_utils.actions.surveying import SurveyingAction
from ..plugin_utils.ansible_adapter.action import is_verbose, show, show_warnings
from ..plugin_utils.inputs.schemas import require_none
from ..plugin_utils.rollout.clusters import Clusters
from ..plugin_utils.rollout.report import Report, plan_text
from ..plugin_utils.rollout.rollout import Order, Rollout, decide
from ..plugin_utils.rollout.survey import RunPurpose, Survey
from ..plugin_utils.rollout.unattended import decide_alone
from ..plugin_utils.summary.nodes import Line, NodeSummary
from ..plugin_utils.summary.wording import host_list


class ActionModule(SurveyingAction):
    def act(self) -> Result:
        if self.arguments()["stage"] == "report":
            return self._report()
        surveys = self.earlier_surveys()
        return self._audit(surveys) if self.purpose is RunPurpose.AUDIT else self._decide(surveys)

    def _audit(self, surveys: Sequence[Survey]) -> Result:
        clusters, plugins = Clusters(surveys), preview_plugins(self) if "mlu" in self.selected else {}
        findings = {each.host: clusters.findings(each, plugins.get(each.host)).to_json() for each in surveys}
        return {"changed": False, "findings": findings}

    def _decide(self, surveys: Sequence[Survey]) -> Result:
        plan_files = list(self.registered("farfleet_pools")["files"])
        if self.purpose is RunPurpose.PULL:
            require_none(map(_outdated, plan_files))
            rollout = decide_alone(*surveys)
        else:
            skipped = {survey.host for survey in surveys if survey.is_skipped}
            rollout = decide(surveys, preview_plugins(self, skipped) if "mlu" in self.selected else {})
        reserved = list(self.registered("farfleet_pools")["reservations"])
        if (reserved or plan_files) and not rollout.stops:
            rollout = replace(rollout, order=replace(rollout.order, storing=reserved or [self.host_name]))
        answering = set(self.hosts_in("ansible_play_hosts"))
        lost = [host for host in self.hosts_in("ansible_play_hosts_all") if host not in answering]
        rollout = replace(rollout, nodes=[*rollout.nodes, *map(self._lost, lost)], lost=lost)
        run_notes.start(rollout)
        left_out = dict.fromkeys(name for survey in surveys for name in survey.left_out)
        text = plan_text(rollout, left_out, plan_files if rollout.order.storing else (), verbose=is_verbose())
        warnings = [f"{host_list(hosts)}: {warning}" for warning, hosts in rollout.warnings.items()]
        if self.purpose is RunPurpose.PULL:
            # ansible-pull takes ten bytes from each stream in turn, which would garble both the plan and a warning.
            text, warnings = "\n".join([text, *(f"Warning: {each}" for each in warnings)]), []
        show(text)
        show_warnings(warnings)
        # Where survey.yml is run by itself, no later play fails these hosts.
        if rollout.problems and not self.templated("farfleet_report_follows"):
            require_none(each.on(host).as_error() for host, own in rollout.problems.items() for each in own)
        return {
            "changed": False,
            "summary": text,
            "changes": {host: change.to_json() for host, change in rollout.changes.items()},
            "warnings": warnings,
        }

    def _lost(self, host: str) -> NodeSummary:
        """A host that failed in an earlier play of the user's own has no result here."""
        is_surveyed = "farfleet_survey" in self.variables["hostvars"].raw_get(host)
        result = self.registered("farfleet_survey", host) if is_surveyed else {}
        if result.get("unreachable"):
            return NodeSummary(host, "unreachable")
        error = result.get("msg", "It failed, or did not answer, in an earlier play.")
        return NodeSummary(host, "failed", notes=(Line("error", str(error)),))

    def _report(self) -> Result:
        answering = dict.fromkeys(self.hosts_in("ansible_play_hosts"))
        report = Report(run_notes.rollout(), run_notes.turns(), answering, self.check_mode)
        # Nothing else is kept, since a playbook may import site.yml again.
        run_notes.start(Rollout(order=Order(failing=report.failing)))
        text = report.text()
        show(text)
        failures = {host: failure.to_json() for host, failure in report.failures.items()}
        return {"changed": False, "summary": text, "failures": failures}


def _outdated(plan_file: str) -> Refused:
    return Refused(
        "this plan is missing or out of date, and a node in pull mode cannot make a new one",
        where=plan_file,
        remedy="Run `farfleet plan -i INVENTORY --out FILE` and commit the file. Nothing was changed.",
    )
