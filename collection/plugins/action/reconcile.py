"""Converges a host to its share of its pool's plan, planning the pool first unless site.yml has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible import context as run_context
from ansible.utils.display import Display

from ..module_utils.errors import FarfleetError, InvalidInput
from ..module_utils.runner.specs import profiling_name
from ..module_utils.steps import OptIn
from ..plugin_utils.concerns import CONCERNS, policy_options
from ..plugin_utils.declarations.reconcile import is_absent, waits
from ..plugin_utils.pool.measured import Unprofiled
from ..plugin_utils.pool.report import describe_batch, describe_share
from ..plugin_utils.pool.stored import digest
from ..plugin_utils.pool.workload import shared_key
from . import _batch, _peers, _pool, store_plans
from ._base import FarfleetAction, plain
from ._reboot import resume_after_reboot

CONCERN = CONCERNS["reconcile"]
Result = dict[str, Any]


class ActionModule(FarfleetAction):
    def act(self) -> Result:
        declaration = self.options()
        share, question = declaration.pop("share", None), _peers.question(self)
        # A peer that is asked to start works for the task and the play of the host that asked.
        self.origin = (question or {}).get("start") or {
            "task": self._task._uuid,
            "hosts": [str(host) for host in self.variables["ansible_play_hosts_all"]],
        }
        if question is not None:
            return _peers.reply(self, self._answer(declaration, question))
        if share:
            # site.yml starts batches in a later play, once every concern has converged.
            return self._converge(declaration, share, start=False)
        request = self._request(declaration)
        if not waits(declaration, self.context(CONCERN)) or self._task.check_mode:
            return self._concluded(self._start(declaration))
        result = self._start_together(declaration)
        if result.get("failed") or result["batch"]["state"] == "finished":
            return self._concluded(result)
        ended = _batch.wait(self, result["workload"], request["policy"])
        if ended.get("failed"):
            return {**result, **ended, "changed": result["changed"]}
        return self._concluded({**result, "changed": result["changed"] or ended["changed"]}, *ended["batches"])

    def _answer(self, declaration: Mapping[str, Any], question: Mapping[str, Any]) -> Result:
        try:
            if "start" in question:
                return self._start(declaration)
            if "profile" in question:
                return self._profile(declaration, question["profile"][self.host_name])
        except FarfleetError as error:
            return error.as_result()
        return self._observe(declaration)

    def _start_together(self, declaration: Mapping[str, Any]) -> Result:
        """With fewer forks than hosts, a host would otherwise start only once an earlier one had stopped waiting."""
        hosts = [str(host) for host in self.variables["ansible_play_batch"]]
        if len(hosts) <= (self._task.throttle or run_context.CLIARGS.get("forks") or 1) or self._task.run_once:
            return self._start(declaration)
        key = digest([self._task._uuid, hosts, plain(_peers.loop_variables(self))])
        results = _peers.once(key, lambda: _peers.ask(self, hosts, {"start": self.origin}))
        return dict(results.get(self.host_name) or self._start(declaration))

    def _start(self, declaration: Mapping[str, Any]) -> Result:
        if is_absent(declaration):
            return self._converge(declaration, None)
        self._request(declaration)
        planned = self._planned(declaration)
        if "shares" not in planned:
            return planned
        if self.host_name not in planned["shares"]:
            return {"failed": True, "msg": "This host did not answer when its pool was planned. Run again."}
        result = self._converge(declaration, planned["shares"][self.host_name])
        return {**result, "changed": result.get("changed", False) or self.host_name in planned["changed_by"]}

    def _converge(self, declaration: Mapping[str, Any], share: Mapping[str, Any] | None, start: bool = True) -> Result:
        request = self._request(declaration)
        options = {**request["options"], **_pool.share_options(self, declaration, share), "start": start}
        result = resume_after_reboot(self, lambda: self.ask_node("reconcile", options, request["policy"]))
        return result | describe_share(share, result) if share and not result.get("failed") else result

    def _concluded(self, result: Result, batch: Mapping[str, Any] | None = None) -> Result:
        if batch:
            result = result | describe_batch(batch, self.host_name)
            for problem in batch["problems"]:
                Display().warning(f"{self.host_name}: {problem}")
        return result | _batch.verdict({**result["batch"], "tasks": result["tasks"]}) if "batch" in result else result

    def _request(self, declaration: Mapping[str, Any]) -> Result:
        context = self.context(CONCERN)
        options = CONCERN.node_options(declaration, context)
        return {"name": _pool.MEMBER, "options": options, "policy": policy_options(context, declaration)}

    def _planned(self, declaration: Mapping[str, Any]) -> Result:
        if not declaration.get("pool"):
            return self._plan(declaration)
        if self._task.run_once:
            raise InvalidInput("every host must take its own share", where="run_once", remedy="Remove the keyword.")
        return dict(_peers.once(f"{self.origin['task']}-{shared_key(declaration)}", lambda: self._plan(declaration)))

    def _plan(self, declaration: Mapping[str, Any], profiled_by: tuple[str, ...] = ()) -> Result:
        """A failure is returned too, so that the pool's other hosts need not find it again."""
        hosts = _pool.pool_hosts(self, declaration.get("pool"), self.host_name)
        in_play = set(self.origin["hosts"]) - {self.host_name}
        observed = {self.host_name: self._observe(declaration)}
        observed |= _peers.ask(self, [host for host in hosts if host in in_play])
        if failure := _first_failure(observed, named=len(hosts) > 1):
            return failure
        try:
            plan, files = _pool.plan_observed(self, declaration, hosts, observed, has_profiled=bool(profiled_by))
        except Unprofiled as lacking:
            if self._task.check_mode:
                return {"changed": True, "steps": [lacking.step]}
            results = _peers.ask(self, sorted(lacking.jobs.keys() - {self.host_name}), {"profile": lacking.jobs})
            results[self.host_name] = self._profile(declaration, lacking.jobs.get(self.host_name, []))
            return _first_failure(results, named=len(hosts) > 1) or self._plan(declaration, tuple(lacking.jobs))
        except FarfleetError as error:
            return error.as_result()
        store_plans.store(self, files)
        return {"shares": plan.shares, "changed_by": [*profiled_by, *([self.host_name] if files else [])]}

    def _profile(self, declaration: Mapping[str, Any], jobs: list[dict[str, Any]]) -> Result:
        request, workload = self._request(declaration), _pool.load_workload(self, declaration)
        for job in jobs:
            options = {**request["options"], **_pool.task_options(self, workload, job["profiles"]), **job}
            result = self.ask_node("batch", {**options, "action": "profile"}, request["policy"])
            if not result.get("failed"):
                result = _batch.wait(self, profiling_name(workload.name), request["policy"])
            if result.get("failed"):
                return result
            if any(batch["counts"]["cancelled"] for batch in result["batches"]):
                remedy = "What it measured is cached for the next run. No task was handed over."
                where = f"workload {workload.name}"
                return FarfleetError("profiling was cancelled", where=where, remedy=remedy).as_result()
        return {}

    def _observe(self, declaration: Mapping[str, Any]) -> Result:
        try:
            request = _pool.member_request(self._request(declaration), declaration)
            mig = CONCERNS["mig"]
            beside = self.variable(mig.variable)
            before = [] if beside is None else [self._mig_preview(mig.node_options(beside, self.context(mig)))]
        except FarfleetError as error:
            return error.as_result()
        answer = self.ask_node("survey", {"requests": [*before, request]})
        answer = answer if answer.get("failed") else answer["previews"][_pool.MEMBER]
        return answer if answer.get("failed") else _pool.as_member(answer, declaration, request)

    @staticmethod
    def _mig_preview(options: Mapping[str, Any]) -> Result:
        """Ask which GPUs `farfleet_mig` claims, whether or not it may yet change them."""
        return {"name": "mig", "options": options, "policy": {"allow": [*OptIn], "drain_follows": True}}


def _first_failure(results: Mapping[str, Result], *, named: bool) -> Result | None:
    for host, result in results.items():
        if result.get("failed"):
            return {**result, "msg": f"{host}: {result['msg']}" if named else result["msg"]}
    return None
