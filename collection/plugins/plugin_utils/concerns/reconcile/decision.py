"""The result of planning a pool, and the rules that hold for static and timed plans alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ....module_utils.concerns.reconcile.member_answer import ReservationRequest
from ....module_utils.concerns.reconcile.plans.share import PoolPlan, Share
from ....module_utils.core.errors import Refused
from .members import Member
from .workload import Workload


@dataclass(frozen=True)
class Decision:
    # For each observed host.
    shares: Mapping[str, Share]
    # None where the plan still holds, but some hosts' shares were not seen.
    plan: PoolPlan | None
    # The hosts with an edited task. Their shares may be unchanged, as when only an `env` value was edited.
    outdated: frozenset[str] = frozenset()
    # What waits for each host that is sick or under repair.
    notes: Sequence[str] = ()
    # By host. All of them must be made before any share is handed over.
    reservations: Mapping[str, ReservationRequest] = field(default_factory=dict)


@dataclass(frozen=True)
class KnownShares:
    """The pool's present shares, by host. Those of the other mode do not count."""

    in_file: Mapping[str, Share]
    on_nodes: Mapping[str, Share]
    # What the hosts that are sick or under repair keep, where that is known.
    sidelined: Mapping[str, Share] = field(default_factory=dict)

    @classmethod
    def find(
        cls, workload: Workload, hosts: Sequence[str], members: Sequence[Member], filed: PoolPlan | None
    ) -> KnownShares:
        in_file = filed.shares() if filed and filed.workload == workload.name else {}
        # A share that names another host came with a renamed or cloned node.
        on_nodes = {each.host: each.share for each in members if each.share and each.share.host == each.host}

        def of_this_mode(shares: Mapping[str, Share]) -> dict[str, Share]:
            return {host: share for host, share in shares.items() if share.figures.static == workload.options.static}

        return cls(of_this_mode({host: in_file[host] for host in hosts if host in in_file}), of_this_mode(on_nodes))

    @property
    def file_is_live(self) -> bool:
        """If the observed nodes hold a different plan from the file's, the file cannot tell what the others hold."""
        both = self.on_nodes.keys() & self.in_file.keys()
        return bool(self.in_file) and all(self.on_nodes[host].inputs == self.in_file[host].inputs for host in both)

    def of_unobserved(self, workload: Workload, hosts: Sequence[str], members: Sequence[Member]) -> dict[str, Share]:
        """Return the shares that a new plan must work around. Refuse if one is not known."""
        settled = {*self.sidelined, *(member.host for member in members)}
        unobserved = [host for host in hosts if host not in settled]
        filed = self.in_file if self.file_is_live else {}
        unknown = [host for host in unobserved if host not in filed]
        if unknown:
            raise Refused(
                f"a new plan is needed, but {', '.join(unknown)} could not be read,"
                f" so farfleet does not know which tasks {'it holds' if len(unknown) == 1 else 'they hold'}",
                where=f"workload {workload.name}",
                remedy="Run on the whole pool, mark those hosts with `farfleet_under_repair`, or take them out of the "
                "pool's group. If you keep the plan in a file (`plan`), later runs can plan without absent hosts. "
                "Nothing was changed.",
            )
        return {**{host: filed[host] for host in unobserved}, **self.sidelined}


def needs_plan_file(workload: Workload) -> Refused:
    """A node that pulls sees no other, so if each planned for itself, each would take the same new tasks."""
    return Refused(
        "in pull mode, each host takes its layouts from the pool's `plan` file, which is missing or was made for other "
        "tasks, settings or GPUs",
        where=f"workload {workload.name}",
        remedy="Run `farfleet plan -i INVENTORY --out FILE` and commit the file. Nothing was changed.",
    )


def shares_to_send(members: Sequence[Member], shares: Mapping[str, Share]) -> dict[str, Share]:
    """A node keeps the share that it has if only the figures about the rest of the pool differ."""

    def chosen(stored: Share | None, new: Share) -> Share:
        if stored is None:
            return new
        # A share that an earlier release stored is not replaced just to add `elsewhere`.
        elsewhere = new.elsewhere if stored.elsewhere is None else stored.elsewhere
        return stored if replace(stored, figures=new.figures, elsewhere=elsewhere) == new else new

    return {member.host: chosen(member.share, shares[member.host]) for member in members}
