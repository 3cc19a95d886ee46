"""Checks a host's variables, and previews all of its concerns in one visit to the node."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils.concerns.reconcile.plans.share import Share
from ...module_utils.core.errors import (
    CHECK_ANSIBLE,
    CHECK_LOGIN,
    CHECK_VARIABLES,
    Failure,
    FarfleetError,
    InvalidInput,
    NotConverged,
    failure_in,
)
from ...module_utils.core.request import Request
from ...module_utils.hardware.gpu import description
from ...module_utils.registry import CONCERNS, TAGGED
from ...module_utils.transport.survey import SurveyAnswer, SurveyRequest
from ..concerns.declarations import options_for_node, rules_of
from ..concerns.reconcile.declaration import is_absent
from ..concerns.scheduler.nvidia.cards import cards_in
from ..inputs.hardware import declared_hardware
from ..inputs.variables import misspelt_variables, repair_reason, skips_faults
from ..rollout.membership import Membership
from ..rollout.survey import MIG_CONCERNS, BusyInstance, RunPurpose, Survey
from ..summary.layouts import GpuChange, Layout
from . import pools
from .base import FarfleetAction

GPU_CONCERNS = (*MIG_CONCERNS, "runtime")

# Loaded before Ansible forks. It keeps no bytecode for collections, so each fork would compile them again.
for _concern in CONCERNS:
    rules_of(_concern)


class SurveyingAction(FarfleetAction):
    """For the private steps of site.yml."""

    # What Ansible discovered while it ran the module, such as the node's interpreter.
    discovered: Mapping[str, Any] = {}

    @property
    def purpose(self) -> RunPurpose:
        return RunPurpose(self.templated("farfleet_survey_purpose") or RunPurpose.CONVERGE)

    def earlier_survey(self, host: str | None = None) -> Survey:
        return Survey.from_json(self.registered("farfleet_survey", host))

    def earlier_surveys(self) -> list[Survey]:
        return [self.earlier_survey(host) for host in self.hosts_in("ansible_play_hosts")]

    @cached_property
    def selected(self) -> list[str]:
        """The concerns that the run's tags select. A tag of the user's own on the import selects them all."""
        wanted, skipped = (set(self.templated(f"ansible_{name}_tags") or ()) for name in ("run", "skip"))
        inherited = self.tags.difference(TAGGED)
        takes_all = "always" in inherited or not wanted.isdisjoint({"all", "tagged", *inherited})
        return [
            name for name in CONCERNS if name not in TAGGED or ((takes_all or name in wanted) and name not in skipped)
        ]

    def survey(self, share: Share | None = None, earlier: Survey | None = None) -> Survey:
        """Without a `share`, the node previews the one that it stored last.

        With an `earlier` survey of the unchanged node, only what the share bears on is previewed again.
        """
        declared = tuple(name for name, concern in CONCERNS.items() if concern.variable in self.variables)
        faults = [error.failure for error in misspelt_variables(self.variables)]
        requests: list[Request] = []
        # The scheduler comes last, since what it is asked depends on the others' steps.
        for concern in sorted(declared, key="scheduler".__eq__):
            with _collecting(faults):
                requests += self._requests(concern, share)
        survey, hardware = Survey(self.host_name, declared), None
        with _collecting(faults):
            hardware = declared_hardware(self.variable)
            survey = survey if faults else self._with_settings(survey)
        if faults or survey.repair:
            return replace(survey, faults=tuple(faults))
        if requests or hardware:
            return self._visit(survey, requests, earlier)
        return self._glance(survey) if self.purpose is RunPurpose.AUDIT else survey

    def request_for(self, concern: str) -> Request:
        declaration, context = self.variable(CONCERNS[concern].variable), self.context(concern)
        return Request(concern, options_for_node(concern, declaration, context), context.survey_policy(declaration))

    def _with_settings(self, survey: Survey) -> Survey:
        survey = replace(survey, skips=skips_faults(self.variable), repair=repair_reason(self.variable))
        if survey.repair:
            return survey
        membership = Membership.of(self.context("scheduler"))
        return replace(
            survey,
            membership=membership if "labels" in self.selected else replace(membership, labels=None),
            left_out=tuple(name for name in survey.declared if name not in self.selected),
        )

    def _requests(self, concern: str, share: Share | None) -> list[Request]:
        declaration = self.variable(CONCERNS[concern].variable)
        if declaration is None:
            return []
        request = self.request_for(concern)
        if concern not in self.selected:
            is_planned_around = "reconcile" in self.selected and "farfleet_reconcile" in self.variables
            return [request] if concern == "mig" and is_planned_around else []
        if concern == "pull" and self.context(concern).is_pulled:
            # A commit that changed where the node pulls from, or whom it trusts, could not be reverted.
            return []
        if concern == "reconcile" and not is_absent(declaration):
            return [pools.member_request(request, declaration), pools.with_share(self, request, declaration, share)]
        return [request] if request.options else []

    def _glance(self, survey: Survey) -> Survey:
        """A host that declares nothing may have dead cards or old boot layouts, but it need not answer."""
        with suppress(AnsibleError):
            return replace(self._visit(survey, [], None), faults=())
        return survey

    def _visit(self, survey: Survey, requests: list[Request], earlier: Survey | None) -> Survey:
        is_audit = self.purpose is RunPurpose.AUDIT
        has_gpus = any(request.name in GPU_CONCERNS and request.name in self.selected for request in requests)
        known = {name: each for name, each in earlier.previews.items() if _precedes_share(name)} if earlier else {}
        asked = [request for request in requests if request.name not in known]
        result = self.ask_node(
            SurveyRequest(asked, is_audit or has_gpus, known, survey.left_out, is_audit).as_request()
        )
        self.discovered = result.get("ansible_facts", {})
        if failure := failure_in(result):
            return replace(survey, faults=(failure,))
        answer = SurveyAnswer.from_json(result)
        previews = dict(answer.previews)
        answered = previews.pop(pools.MEMBER, None)
        gpus = list(map(description.parse, answer.gpus))
        survey = replace(
            survey,
            previews=previews,
            gpus=answer.gpus if is_audit else (),
            cards=cards_in(answer.gpus) if has_gpus and survey.membership.cluster else None,
            gpu_error=answer.gpu_error,
            faults=tuple(filter(None, [answer.fault, answered.failure if answered else None])),
            degraded=answer.degraded,
            leftovers=answer.leftovers,
            running_scheduler=answer.running_scheduler or (earlier.running_scheduler if earlier else None),
            gpu_processes=sum(len(gpu.all_processes) for gpu in gpus),
            busy_instances=BusyInstance.all_on(gpus),
        ).with_layouts([GpuChange(gpu["index"], gpu["model"], Layout.of(gpu), Layout.of(gpu)) for gpu in answer.gpus])
        if answered is None or answered.failure:
            return survey
        question = next(request for request in requests if request.name == pools.MEMBER)
        member = pools.as_member(self, self.variable("farfleet_reconcile"), question, answered)
        return replace(survey, member=member, faults=tuple(filter(None, [answer.fault or member.answer.failure])))


def out_of_reach(error: AnsibleError, host: str = "") -> NotConverged:
    """For a node that answered the survey, and that Ansible can no longer connect to, or become root on."""
    if isinstance(error, AnsibleConnectionFailure):
        return NotConverged(f"it does not answer ({str(error).strip()})", where=host, remedy=CHECK_LOGIN)
    return NotConverged(f"Ansible cannot work on it ({str(error).strip()})", where=host, remedy=CHECK_ANSIBLE)


def _precedes_share(name: str) -> bool:
    """Whether a concern's preview is the same whatever the host's share of its pool."""
    return name not in ("reconcile", "scheduler") and not CONCERNS[name].describes_node


@contextmanager
def _collecting(faults: list[Failure]) -> Iterator[None]:
    try:
        yield
    except FarfleetError as error:
        faults.append(error.failure)
    except AnsibleError as error:
        faults.append(InvalidInput(str(error), remedy=CHECK_VARIABLES).failure)
