"""What `reconcile` and site.yml's survey share: observing a pool's member, and planning from the observations."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...module_utils.concerns.reconcile.member_answer import MemberAnswer
from ...module_utils.concerns.reconcile.plans.share import Share
from ...module_utils.concerns.reconcile.runner.specs import TaskSpec
from ...module_utils.core.errors import InvalidInput
from ...module_utils.core.outcome import Preview
from ...module_utils.core.request import Request
from ...module_utils.core.steps import OptIn
from ..concerns.reconcile import plan_file
from ..concerns.reconcile.decision import Decision
from ..concerns.reconcile.estimated import with_estimates
from ..concerns.reconcile.known_times import Measured
from ..concerns.reconcile.measured import known_times, note_on_guesses
from ..concerns.reconcile.members import Member, MemberSurvey
from ..concerns.reconcile.pools import PoolTerms
from ..concerns.reconcile.services import note_on_gpus_to_free
from ..concerns.reconcile.sidelined import Sidelined
from ..concerns.reconcile.static import plan_static
from ..concerns.reconcile.timed import plan_timed
from ..concerns.reconcile.workload import Workload, spec_of
from ..inputs.manifest import Manifest, Task, read_manifest
from ..inputs.variables import repair_reason
from ..planner.slips import slips
from . import forks
from .base import FarfleetAction
from .scheduled_work import hosts_with_work

MEMBER = "pool_member"
PLANS_AS_READ = "plans-as-read"


def member_request(request: Request, declaration: Mapping[str, Any]) -> Request:
    """Turn a request to reconcile into one for what the pool is planned from."""
    executes = declaration.get("mode") == "run" or declaration.get("profile")
    more = {"nonce": _nonce(), "profile": declaration.get("profile", False)} if executes else {}
    return Request(MEMBER, {**request.options, **more}, request.policy)


def _nonce() -> str:
    """The nonce unmasks the nodes' keys, so it is kept out of variables and results, and lasts for one run."""
    return str(forks.once("nonce", lambda: secrets.token_hex(32)))


def as_member(action: FarfleetAction, declaration: Mapping[str, Any], asked: Request, answer: Preview) -> MemberSurvey:
    drains = asked.policy.scheduler is not None and OptIn.DRAIN in asked.policy.allow
    terms, strategy = terms_of(action, declaration), asked.options["mig_strategy"]
    return MemberSurvey(terms, strategy, drains, MemberAnswer.from_json(answer.values), bool(asked.policy.scheduler))


def terms_of(action: FarfleetAction, declaration: Mapping[str, Any]) -> PoolTerms:
    return PoolTerms.of(action.host_name, declaration, _plan_path(action, declaration))


def _plan_path(action: FarfleetAction, declaration: Mapping[str, Any]) -> Path | None:
    return plan_file.path_of(declaration, action.find_file, action.project_folders())


def load_workload(
    action: FarfleetAction, declaration: Mapping[str, Any], read: Callable[[Path], Manifest] = read_manifest
) -> Workload:
    return Workload.load(declaration, action.find_file, read, pulled=action.context("reconcile").is_pulled)


def with_share(
    action: FarfleetAction, request: Request, declaration: Mapping[str, Any], share: Share | None
) -> Request:
    """A share is shown in results and kept in Git, so its tasks' commands and `env` are sent separately."""
    if share is None:
        return request
    tasks = {} if share.figures.static else task_options(action, load_workload(action, declaration), share.task_names)
    return replace(request, options={**request.options, "share": share.to_json(), **tasks})


def task_options(
    action: FarfleetAction, workload: Workload, names: Iterable[str], spec: Callable[[Task], TaskSpec] = spec_of
) -> dict[str, Any]:
    tasks = {task.name: task for task in workload.tasks}
    try:
        specs = {name: asdict(spec(tasks[name])) for name in names}
    except KeyError as error:
        raise InvalidInput(f"task {error} left the manifest during this run", remedy="Run again.") from error
    return {"name": workload.name, "tasks": specs, "remote_user": action.remote_user}


def hosts_under_repair(action: FarfleetAction, hosts: Iterable[str]) -> list[str]:
    """The mark is read from the inventory, so the hosts need not be in the run."""
    marked = []
    for host in hosts:
        try:
            marked += [host] if repair_reason(partial(action.templated_for, host)) else []
        except InvalidInput as error:
            raise error.failure.on(host).as_error() from error
    return marked


def plan_pool(
    action: FarfleetAction,
    declaration: Mapping[str, Any],
    workload: Workload,
    hosts: Sequence[str],
    surveyed: Iterable[MemberSurvey],
    *,
    sick: Collection[str],
    under_repair: Sequence[str],
) -> tuple[Decision, dict[str, str]]:
    """Return the decision, and the text to store by path if the plan file is out of date."""
    path = _plan_path(action, declaration)
    if path:
        with forks.turn(PLANS_AS_READ) as checksums:
            checksums[str(path)] = plan_file.checksum(path)
    filed = plan_file.read(path) if path else None
    answering = [Member.parse(each, workload.name, _nonce()) for each in surveyed]
    members = [each for each in answering if each.host not in sick]
    sidelined = Sidelined([each for each in answering if each.host in sick], under_repair)
    plan_mode = plan_static if workload.options.static else plan_timed
    decision = plan_mode(workload, hosts, members, filed, sidelined, partial(hosts_with_work, action))
    if not workload.options.static:
        decision = with_estimates(decision, workload, members)
    # Where a host was not seen, a name that matches no GPU may be one of its own.
    models = [gpu.model for each in answering for gpu in each.gpus] if len(answering) == len(hosts) else []
    notes = [
        *decision.notes,
        *map(str, slips(workload.tasks, workload.services, models)),
        *note_on_guesses(workload, members, decision.shares),
        *note_on_gpus_to_free(workload, members, decision.shares),
    ]
    decision = replace(decision, notes=notes)
    plan = decision.plan
    return decision, {str(path): plan_file.render(plan)} if path and plan and plan != filed else {}


def measured_in(workload: Workload, surveyed: Iterable[MemberSurvey]) -> dict[str, Measured]:
    """Return what the pool's nodes have measured, by task."""
    return known_times(workload, [Member.parse(each, workload.name, _nonce()) for each in surveyed]).measured()


def store_plans(action: FarfleetAction, files: Mapping[str, str]) -> None:
    if not action.check_mode:
        with forks.turn(PLANS_AS_READ) as checksums:
            for path, text in files.items():
                plan_file.replace(Path(path), text, checksums[path])
