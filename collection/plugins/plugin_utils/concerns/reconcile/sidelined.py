"""The hosts of a pool that get no new work, because they are sick or marked as under repair."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ....module_utils.concerns.reconcile.plans.plan import Makespans, Plan
from ....module_utils.concerns.reconcile.plans.share import Share, Stamp
from ....module_utils.core.errors import InvalidInput, Refused
from ...summary.wording import counted, some
from .measured import Unprofiled
from .members import Member
from .workload import Workload

NAMED_TASKS = 5


@dataclass(frozen=True)
class Sidelined:
    # Those that have a fault, but could still tell what they hold.
    sick: Sequence[Member] = ()
    # These are not visited.
    under_repair: Sequence[str] = ()

    @property
    def hosts(self) -> list[str]:
        return sorted([*(each.host for each in self.sick), *self.under_repair])

    @contextmanager
    def planning_around(self, workload: Workload) -> Iterator[None]:
        """A workload that does not fit on the rest of the pool may be valid all the same, so it is a refusal."""
        try:
            yield
        except InvalidInput as error:
            if isinstance(error, Unprofiled) or not self.hosts:
                raise
            without = ", ".join(f"{host} ({self._state(host)})" for host in self.hosts)
            raise Refused(
                f"the pool cannot hold the workload without {without}: {error}",
                where=f"workload {workload.name}",
                remedy="Run again after the repair, or change the workload. No host of the pool was changed.",
            ) from error

    def notes(self, workload: Workload, held: Mapping[str, Sequence[str]]) -> list[str]:
        """Say what waits for each host. `held` has the tasks of those whose share is known."""
        fate = "They wait" if workload.options.static else "They run nowhere else, so the unfinished ones wait"
        return [
            f"{host} is {self._state(host)}, and keeps its tasks of workload {workload.name}"
            f"{_listed(held.get(host, ()))}. {fate} until it is back."
            for host in self.hosts
            if held.get(host, True)
        ]

    def replica_notes(self, workload: Workload, shares: Mapping[str, Share]) -> list[str]:
        held = ((each.host, shares[each.host].gpus) for each in self.sick if each.host in shares)
        return [
            f"{host} is sick, and keeps {counted(count, 'replica')} of workload {workload.name}, which may not be "
            "serving. Mark it with `farfleet_under_repair` to give them to the other hosts."
            for host, gpus in held
            if (count := sum(len(gpu.replicas) for gpu in gpus))
        ]

    def _state(self, host: str) -> str:
        return "under repair" if host in self.under_repair else "sick"


NOBODY = Sidelined()


def stand_in(workload: Workload, host: str, stamp: Stamp, share: Share | None = None) -> Share:
    """Return a sidelined host's `share` for the pool's plan, less its old totals; without one, an empty share."""
    figures = Plan(workload.options.static, workload.options.algorithm, 0.0, Makespans(), ()).figures
    return replace(share, figures=figures) if share else Share(workload.name, "", figures, host, stamp, ())


def _listed(names: Sequence[str]) -> str:
    return f": {some(sorted(names), NAMED_TASKS)}" if names else ""
