"""What `reconcile` and site.yml's survey share: observing a pool's member, and planning from the observations."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..module_utils.errors import InvalidInput
from ..module_utils.steps import OptIn
from ..module_utils.workload.shares import Share, task_names
from ..plugin_utils.concerns import is_pulled
from ..plugin_utils.manifest import Manifest, read_manifest
from ..plugin_utils.pool import stored
from ..plugin_utils.pool.batch import plan_batch
from ..plugin_utils.pool.decide import PoolPlan, plan_pool
from ..plugin_utils.pool.members import Member
from ..plugin_utils.pool.workload import Workload, shared_key, spec_of
from . import _peers
from ._base import FarfleetAction

MEMBER = "pool_member"


def member_request(request: Mapping[str, Any], declaration: Mapping[str, Any]) -> dict[str, Any]:
    executes = declaration.get("mode") == "run" or declaration.get("profile")
    more = {"nonce": _nonce(), "profile": declaration.get("profile", False)} if executes else {}
    return {**request, "name": MEMBER, "options": {**request["options"], **more}}


def _nonce() -> str:
    """It unmasks the nodes' keys, so it is in no variable and no result, and is gone with this run."""
    return str(_peers.once("nonce", lambda: secrets.token_hex(32)))


def load_workload(
    action: FarfleetAction, declaration: Mapping[str, Any], read: Callable[[Path], Manifest] = read_manifest
) -> Workload:
    return Workload.load(declaration, action.find_file, read, pulled=is_pulled(action.variable))


def share_options(action: FarfleetAction, declaration: Mapping[str, Any], share: Share | None) -> dict[str, Any]:
    """A share is shown in results and kept in Git, so what its tasks run is sent beside it."""
    if not share or share["static"]:
        return {"share": share}
    return {"share": share, **task_options(action, load_workload(action, declaration), task_names(share))}


def task_options(action: FarfleetAction, workload: Workload, names: Iterable[str]) -> dict[str, Any]:
    tasks = {task.name: task for task in workload.tasks}
    try:
        specs = {name: asdict(spec_of(tasks[name])) for name in names}
    except KeyError as error:
        raise InvalidInput(f"task {error} left the manifest during this run", remedy="Run again.") from error
    return {"name": workload.name, "tasks": specs, "remote_user": action._play_context.remote_user}


def as_member(answer: Mapping[str, Any], declaration: Mapping[str, Any], request: Mapping[str, Any]) -> dict[str, Any]:
    """Add to a node's answer what its variables say. `request` is the one that it answered."""
    policy = request["policy"]
    return {
        **answer,
        "pool": declaration.get("pool"),
        "key": shared_key(declaration),
        "strategy": request["options"]["mig_strategy"],
        "drains": "scheduler" in policy and OptIn.DRAIN.value in policy["allow"],
    }


def pool_hosts(action: FarfleetAction, pool: str | None, host: str) -> list[str]:
    return [str(name) for name in action.variables["groups"][pool]] if pool else [host]


def plan_observed(
    action: FarfleetAction,
    declaration: Mapping[str, Any],
    hosts: Sequence[str],
    observed: Mapping[str, Mapping[str, Any]],
    read: Callable[[Path], Manifest] = read_manifest,
    *,
    has_profiled: bool = False,
) -> tuple[PoolPlan, dict[str, str]]:
    """Return the pool's plan, and the text to store by path if its file is out of date."""
    dissenters = [host for host, member in observed.items() if member["key"] != shared_key(declaration)]
    if dissenters:
        raise InvalidInput(
            f"{', '.join(dissenters)} would plan it with another workload or other settings than the rest",
            where=f"pool {declaration['pool']}",
            remedy="Declare `farfleet_reconcile` once for the group; only the hosts' `devices` and opt-ins may differ.",
        )
    workload = replace(load_workload(action, declaration, read), has_profiled=has_profiled)
    path = plan_path(action, declaration)
    filed = stored.read_plan(path) if path else None
    members = [Member.parse(host, member, workload.name, _nonce()) for host, member in observed.items()]
    plan = (plan_pool if workload.options.static else plan_batch)(workload, hosts, members, filed)
    return plan, {str(path): stored.render(plan.whole)} if path and plan.whole and plan.whole != filed else {}


def plan_path(action: FarfleetAction, declaration: Mapping[str, Any]) -> Path | None:
    """A plan file that does not exist yet goes in the folder that the manifest's path is relative to."""
    if "plan" not in declaration:
        return None
    name, manifest = declaration["plan"], declaration["workload"]
    try:
        return action.find_file(name)
    except InvalidInput:
        folders = action.project_folders()
        relative = isinstance(manifest, str) and not Path(manifest).is_absolute()
        home = next((folder for folder in folders if relative and (folder / manifest).exists()), folders[0])
        return home / Path(name).expanduser()
