"""Plans every surveyed pool, once."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any

from ansible.utils.display import Display

from ..module_utils.errors import FarfleetError, InvalidInput, Refused
from ..plugin_utils.manifest import read_manifest
from ..plugin_utils.pool.measured import Unprofiled
from . import _pool
from ._base import FarfleetAction, plain


class ActionModule(FarfleetAction):
    def act(self) -> dict[str, Any]:
        hostvars = self.variables["hostvars"]
        surveys = {str(host): hostvars[host]["farfleet_observed"] for host in self.variables["ansible_play_hosts"]}
        if not any(survey["declared"] for survey in surveys.values()):
            Display().warning("No host has a farfleet variable. Keep group_vars and host_vars beside the inventory.")
        pools: dict[tuple[str | None, str], dict[str, Any]] = defaultdict(dict)
        for host, survey in surveys.items():
            if survey["member"]:
                member = plain(survey["member"])
                pools[member["pool"], "" if member["pool"] else host][host] = member
        result: dict[str, Any] = {
            "changed": False,
            "shares": {},
            "errors": {},
            "refused": [],
            "files": {},
            "plans": {},
            "profiling": {},
        }
        read, paths = cache(read_manifest), set()
        for (pool, _), observed in pools.items():
            first = next(iter(observed))
            hosts = _pool.pool_hosts(self, pool, first)
            # Those hosts' own errors will stop the run.
            if any(surveys[host]["errors"] for host in hosts if host in surveys and host not in observed):
                continue
            declaration = self._declaration_of(first)
            try:
                _require_members([host for host in hosts if host in surveys and host not in observed], pool)
                path = _pool.plan_path(self, declaration)
                if path and path in paths:
                    raise InvalidInput(
                        "two pools keep their plans in this file",
                        where=str(path),
                        remedy="Set `pool` to plan the hosts together, or give each a `plan` of its own.",
                    )
                paths.add(path)
                plan, files = _pool.plan_observed(self, declaration, hosts, observed, read)
            except FarfleetError as error:
                if isinstance(error, Unprofiled) and not self.arguments().get("return_plans"):
                    result["profiling"] |= dict.fromkeys(observed, error.step)
                else:
                    result["errors"] |= dict.fromkeys(observed, str(error))
                    result["refused"] += observed if isinstance(error, Refused) else ()
                continue
            result["files"] |= files
            if self.arguments().get("return_plans"):
                result["plans"][pool or first] = plan.whole
            # The survey has previewed the share that each host stored last.
            result["shares"] |= {
                host: share
                for host, share in plan.shares.items()
                if [share] != observed[host]["shares"][-1:] or host in plan.outdated
            }
        return result

    def _declaration_of(self, host: str) -> Any:
        """Read it as that host's own tasks do: `hostvars` would leave out the play's variables."""
        manager = self._task.get_variable_manager()
        variables = manager.get_vars(self._task.get_play(), manager._inventory.get_host(host), self._task)
        templar = self._templar.copy_with_new_env(available_variables=variables)
        return plain(templar.template(variables["farfleet_reconcile"]))


def _require_members(strangers: list[str], pool: str | None) -> None:
    if strangers:
        raise InvalidInput(
            f"{', '.join(strangers)} would not take part in it",
            where=f"pool {pool}",
            remedy="Declare `farfleet_reconcile` for the whole group, or take those hosts out of it.",
        )
