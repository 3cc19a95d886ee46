"""Guards one host's change in site.yml: begins it, verifies it and ends it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ..module_utils.errors import NotConverged
from ..plugin_utils.concerns import CONCERNS
from ..plugin_utils.declarations.scheduler import declared
from ..plugin_utils.kubernetes.labels import with_derived
from ..plugin_utils.kubernetes.nodes import node_path
from ..plugin_utils.rolling.drainers import Drainer
from ..plugin_utils.rolling.survey import FOLLOWING_CONCERNS, Survey
from . import survey
from ._cluster import drainer_for

# Ansible loads this file only when some host differs. Imported here, the client is paid for once, not by each fork.
with suppress(ImportError):
    import kubernetes.config  # noqa: F401


class ActionModule(survey.ActionModule):
    def act(self) -> dict[str, Any]:
        arguments = self.arguments()
        self.share, self.plan = arguments["survey"].get("share"), arguments["plan"]
        self.before = Survey.parse(self.host_name, arguments["survey"])
        if arguments["stage"] == "verify":
            return self._verify()
        scheduler = declared(self.context(CONCERNS["scheduler"]))
        assert scheduler, "only a node with a scheduler is guarded"
        scheduler = replace(scheduler, max_unavailable=self.plan["max_unavailable"])
        drainer = drainer_for(self, scheduler, self.before.cluster)
        return self._begin(drainer, arguments["finishing"]) if arguments["stage"] == "begin" else self._end(drainer)

    def _begin(self, drainer: Drainer, finishing: list[str]) -> dict[str, Any]:
        if self.plan["drain"]:
            try:
                return drainer.drain(self.plan["baseline"], finishing if self._task.check_mode else ())
            except AnsibleConnectionFailure as error:
                raise NotConverged(_vanished(error), where=self.host_name) from error
        if self.plan["announce"]:
            drainer.announce(self.plan["baseline"])
        return {"changed": False}

    def _verify(self) -> dict[str, Any]:
        if not self._task.check_mode:
            self._require_converged(self._survey_again(), but=FOLLOWING_CONCERNS)
        return {"changed": False}

    def _end(self, drainer: Drainer) -> dict[str, Any]:
        if self._task.check_mode:
            return drainer.resume() if self.plan["unfinished"] else {"changed": False}
        now = self._survey_again()
        recorded = drainer.baseline(now)
        doubts = now.doubts({**self.plan["baseline"], **(recorded or {})})
        if doubts:
            drainer.keep_out()
            # A node that does not answer cannot show its record.
            is_held = self.plan["out"] and (recorded is not None or not self.before.cluster)
            held = f", so it stays {'cordoned' if self.before.cluster else 'drained'}" if is_held else ""
            raise NotConverged(
                f"it cannot be verified{held}: {'; '.join(doubts)}",
                where=self.host_name,
                remedy="Put that right and run again, which finishes the change.",
            )
        has_failed = self.host_name not in self.variables["ansible_play_hosts"]
        if has_failed:
            self._refresh_derived_labels()
        result = drainer.resume() if recorded is not None else {"changed": False}
        if not (has_failed or result.get("failed")):
            self._require_converged(now)
        return result

    def _survey_again(self) -> Survey:
        try:
            return Survey.parse(self.host_name, self.survey(self.share))
        except AnsibleConnectionFailure as error:
            return replace(self.before, concerns={}, errors=(_vanished(error),))

    def _refresh_derived_labels(self) -> None:
        """One concern may have changed before another failed, and the node is about to take work again."""
        wanted = self.before.labels
        if wanted and wanted.cluster and wanted.derive:
            # Not the survey's labels: those are what the node would have if the change had worked.
            read = self.ask_node("derived_labels", {})
            if not read.get("failed"):
                api = wanted.cluster.connect()
                api.update(node_path(wanted.node_name), lambda node: with_derived(node, read["labels"]))

    def _require_converged(self, now: Survey, but: tuple[str, ...] = ()) -> None:
        left = [
            f"it has yet to {step['summary']}"
            for name in now.differs
            if name not in but
            for step in now.converging_steps(name)
        ]
        if now.errors or left:
            raise NotConverged("; ".join([*now.errors, *left]), where=self.host_name, remedy="Run again.")


def _vanished(error: AnsibleConnectionFailure) -> str:
    return f"it does not answer ({str(error).strip()})"
