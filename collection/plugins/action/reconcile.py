"""Converges a host to its share of its pool's plan, planning the pool first unless it is given its `share`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..module_utils.concerns.reconcile.plans.share import Share
from ..module_utils.concerns.reconcile.runner.report import FINISHED, reports_in
from ..module_utils.concerns.reconcile.runner.specs import profiling_name
from ..module_utils.core.errors import FarfleetError, InvalidInput, failure_in
from ..module_utils.core.request import Request
from ..module_utils.core.steps import OptIn, Policy
from ..module_utils.transport.survey import SurveyAnswer, SurveyRequest
from ..plugin_utils.actions import batches, forks, pools, reserving, scheduled_work
from ..plugin_utils.actions.base import ConcernAction, Result
from ..plugin_utils.actions.cluster import noting_stale_plugin
from ..plugin_utils.actions.reboot import resume_after_reboot
from ..plugin_utils.ansible_adapter import peers
from ..plugin_utils.ansible_adapter.action import show, warn
from ..plugin_utils.concerns.declarations import options_for_node
from ..plugin_utils.concerns.reconcile.declaration import is_absent, waits
from ..plugin_utils.concerns.reconcile.known_times import trial_spec
from ..plugin_utils.concerns.reconcile.measured import ProfilingJob, Unprofiled
from ..plugin_utils.concerns.reconcile.members import MemberSurvey
from ..plugin_utils.concerns.reconcile.pools import Pool, form_pools
from ..plugin_utils.concerns.reconcile.report import awaited_tasks, batch_in, describe_batch, describe_share
from ..plugin_utils.concerns.reconcile.workload import digest
from ..plugin_utils.inputs.schemas import require_none
from ..plugin_utils.inputs.variables import repair_reason, skips_faults

# Carries the tasks to wait for from the start of a batch, which a peer may do, to the wait.
AWAITED = "awaited"


class Question(NamedTuple):
    """What one host asks of the others. With neither field, it asks to observe them."""

    # To start their batches: the asking task's id, and the hosts of its play.
    start: tuple[str, Sequence[str]] | None = None
    # To profile: the ProfilingJobs by host.
    profile: Mapping[str, Sequence[Sequence[Any]]] | None = None


class ActionModule(ConcernAction):
    concern = "reconcile"

    def act(self) -> Result:
        if replied := scheduled_work.reply_if_asked(self) or reserving.reply_if_asked(self):
            return replied
        self.declaration = self.options()
        share, asked = self.declaration.pop("share", None), peers.question(self)
        question = Question(**asked or {})
        # A peer that is asked to start works for the task and the play of the host that asked.
        self.origin_task, self.origin_hosts = question.start or (self.task_id, self.hosts_in("ansible_play_hosts_all"))
        if asked is not None:
            return peers.reply(self, self._answer(question))
        if share:
            # site.yml starts batches in a later play, once every concern has converged.
            return self._converge(Share.from_json(share), start=False)
        policy = self.request(self.declaration).policy
        will_wait = waits(self.declaration, self.context(self.concern)) and not self.check_mode
        result = self._start_together() if will_wait else self._start()
        batch, awaited = batch_in(result), result.pop(AWAITED, ())
        if not will_wait or result.get("failed") or not batch or batch.state == FINISHED:
            return result | batches.failure_of(batch)
        ended = batches.wait(self, batch.workload, policy, awaited)
        if ended.get("failed"):
            return {**result, **ended, "changed": result["changed"]}
        for batch in reports_in(ended):
            result |= describe_batch(batch, self.host_name)
        return result | {"changed": result["changed"] or ended["changed"]} | batches.failure_of(batch)

    def _answer(self, question: Question) -> Result:
        try:
            if question.profile:
                return self._profile([ProfilingJob(*job) for job in question.profile[self.host_name]])
            return self._start() if question.start else self._observe()
        except FarfleetError as error:
            return error.as_result()

    def _start_together(self) -> Result:
        """With fewer forks than hosts, a host would otherwise start only once an earlier one had stopped waiting."""
        hosts = self.hosts_in("ansible_play_batch")
        if len(hosts) <= self.hosts_at_once or self.run_once:
            return self._start()
        key = digest([self.task_id, hosts, self.loop_variables()])
        question = Question(start=(self.origin_task, self.origin_hosts))
        results = forks.once(key, lambda: peers.ask(self, hosts, question._asdict()))
        return dict(results.get(self.host_name) or self._start())

    def _start(self) -> Result:
        if is_absent(self.declaration):
            return self._converge(None)
        self.request(self.declaration)
        if "pool" in self.declaration and (reason := repair_reason(self.variable)):
            message = f"This host is under repair ({reason}), so its pool is planned without it."
            return {"changed": False, "skipped": True, "msg": message, "tasks": []}
        planned = self._planned()
        if "shares" not in planned:
            return planned
        if self.host_name in planned["sick"]:
            return dict(planned["sick"][self.host_name])
        if self.host_name not in planned["shares"]:
            return FarfleetError("This host did not answer when its pool was planned", remedy="Run again.").as_result()
        share = Share.from_json(planned["shares"][self.host_name])
        result = self._converge(share)
        if not result.get("failed") and (batch := batch_in(result)):
            result[AWAITED] = awaited_tasks(batch, share)
        return {**result, "changed": result.get("changed", False) or self.host_name in planned["changed_by"]}

    def _converge(self, share: Share | None, start: bool = True) -> Result:
        request = pools.with_share(self, self.request(self.declaration), self.declaration, share)
        request = replace(request, options={**request.options, "start": start})
        result = resume_after_reboot(self, lambda: self.ask_node(request), self.ask_node(request))
        result = noting_stale_plugin(self, request.policy, result)
        return result | describe_share(share, result) if share and not result.get("failed") else result

    def _planned(self) -> Result:
        """Return the pool's shares, or the result that ends the task. The first of its hosts plans for all."""
        terms = pools.terms_of(self, self.declaration)
        (pool,) = form_pools([terms], self.variables["groups"])
        if terms.group is None:
            return self._plan(pool)
        if self.run_once:
            raise InvalidInput(
                "this task must run on every host of the pool, because each applies its own part of the plan",
                where="run_once",
                remedy="Remove the keyword.",
            )
        return dict(forks.once(f"{self.origin_task}-{digest(terms.shared)}", lambda: self._plan(pool)))

    def _plan(self, pool: Pool, profiled_by: Sequence[str] = ()) -> Result:
        """A failure is returned too, so that the pool's other hosts need not find it again."""
        marked = pools.hosts_under_repair(self, (host for host in pool.hosts if host != self.host_name))
        in_play = set(self.origin_hosts) - {self.host_name, *marked}
        others = [host for host in pool.hosts if host in in_play]
        observed = {self.host_name: self._answer(Question()), **peers.ask(self, others)}
        if failure := _first_failure(observed, pool):
            return failure
        sick = {host: result["fault"] for host, result in observed.items() if result["fault"]}
        if sick.keys() == observed.keys():
            return {"shares": {}, "sick": sick}
        members = [MemberSurvey.from_json(result["member"]) for result in observed.values() if result["member"]]
        try:
            self._require_agreement(replace(pool, terms=tuple(member.terms for member in members)))
            workload = replace(pools.load_workload(self, self.declaration), has_profiled=bool(profiled_by))
            decision, files = pools.plan_pool(
                self, self.declaration, workload, pool.hosts, members, sick=sick, under_repair=marked
            )
            reserving.reserve(self, decision.reservations)
            pools.store_plans(self, files)
        except Unprofiled as unprofiled:
            if self.check_mode:
                return {"changed": True, "steps": [unprofiled.step.to_json()]}
            show(f"{unprofiled.step.target}: {unprofiled.step.summary}")
            others = sorted(unprofiled.jobs.keys() - {self.host_name})
            results = peers.ask(self, others, Question(profile=unprofiled.jobs)._asdict())
            results[self.host_name] = self._profile(unprofiled.jobs.get(self.host_name, []))
            return _first_failure(results, pool) or self._plan(pool, list(unprofiled.jobs))
        except FarfleetError as error:
            return error.as_result()
        for note in decision.notes:
            warn(note)
        shares = {host: share.to_json() for host, share in decision.shares.items()}
        return {"shares": shares, "sick": sick, "changed_by": [*profiled_by, *([self.host_name] if files else [])]}

    def _require_agreement(self, pool: Pool) -> None:
        """A host of the pool may skip this task. Like one that `--limit` leaves out, it keeps its share."""
        with forks.turn(f"{self.origin_task}-plan-files") as plan_files:
            require_none([fault.as_error() for fault in pool.faults((), plan_files)])

    def _profile(self, jobs: Sequence[ProfilingJob]) -> Result:
        request, workload = self.request(self.declaration), pools.load_workload(self, self.declaration)
        for job in jobs:
            options = {
                **request.options,
                **pools.task_options(self, workload, job.profiles, trial_spec),
                **job._asdict(),
            }
            result = self.ask_node(Request("batch", {**options, "action": "profile"}, request.policy))
            if not result.get("failed"):
                result = batches.wait(self, profiling_name(workload.name), request.policy)
            if result.get("failed"):
                return result
            if any(batch.counts["cancelled"] for batch in reports_in(result)):
                remedy = "Run again to finish it: what it measured is cached for the next run. No task was handed over."
                where = f"workload {workload.name}"
                return FarfleetError("profiling was cancelled", where=where, remedy=remedy).as_result()
        return {}

    def _observe(self) -> Result:
        """Return this host's `member` and its `fault`, or raise if that fault stops the whole pool."""
        request = pools.member_request(self.request(self.declaration), self.declaration)
        requests, mig = [request], self.variable("farfleet_mig")
        if mig is not None:
            # Ask which GPUs `farfleet_mig` claims, whether or not it may yet change them.
            options = options_for_node("mig", mig, self.context("mig"))
            requests = [Request("mig", options, Policy(frozenset(OptIn))), request]
        result = self.ask_node(SurveyRequest(requests).as_request())
        member, failure = None, failure_in(result)
        if not failure:
            answer = SurveyAnswer.from_json(result).previews[pools.MEMBER]
            member = None if answer.failure else pools.as_member(self, self.declaration, request, answer)
            failure = member.answer.failure if member else answer.failure
        if failure and (failure.blames_declaration or not skips_faults(self.variable)):
            raise failure.as_error()
        return {"member": member and member.to_json(), "fault": failure and failure.as_error().as_result()}


def _first_failure(results: Mapping[str, Result], pool: Pool) -> Result | None:
    for host, result in results.items():
        if result.get("failed"):
            return {**result, "msg": f"{host}: {result['msg']}" if len(pool.hosts) > 1 else result["msg"]}
    return None
