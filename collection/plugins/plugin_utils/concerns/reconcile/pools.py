"""Which hosts form a pool, and the rules that they must keep. `validate`, site.yml and `reconcile` all use these."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....module_utils.core.errors import InvalidInput
from .workload import digest

SHARED_OPTIONS = (
    "workload",
    "name",
    "pool",
    "plan",
    "mode",
    "algorithm",
    "effort",
    "min_gain",
    "prefer",
    "profile",
    "state",
)


@dataclass(frozen=True)
class PoolTerms:
    """What one host asks of its pool."""

    host: str
    # The inventory group; None where the host is a pool by itself.
    group: str | None
    # With links and dots resolved, so that one file has one name.
    plan_file: str | None
    # A hash of each option that the pool's hosts must agree on.
    shared: Mapping[str, str]

    @classmethod
    def of(cls, host: str, declaration: Mapping[str, Any], plan_file: Path | None) -> PoolTerms:
        resolved = str(plan_file.resolve()) if plan_file else None
        options = {**declaration, "plan": resolved}
        shared = {option: digest(_without_env(options.get(option))) for option in SHARED_OPTIONS}
        return cls(host, declaration.get("pool"), resolved, shared)


@dataclass(frozen=True)
class PoolFault:
    """`option` of `host`'s declaration is the place to correct."""

    host: str
    option: str
    cause: str
    remedy: str

    def as_error(self) -> InvalidInput:
        return InvalidInput(self.cause, where=f"{self.host}: farfleet_reconcile.{self.option}", remedy=self.remedy)


@dataclass(frozen=True)
class Pool:
    # Those of its hosts whose declaration is at hand.
    terms: tuple[PoolTerms, ...]
    # All of its hosts.
    hosts: tuple[str, ...]

    @property
    def first(self) -> PoolTerms:
        return self.terms[0]

    @property
    def name(self) -> str:
        return self.first.group or self.first.host

    def faults(self, bystanders: Collection[str], plan_files: dict[str, str]) -> Iterator[PoolFault]:
        """`bystanders` are the hosts that are known to ask for no share of this pool.

        `plan_files` has the pool that uses each file, and gains this one.
        """
        first = self.first
        if outside := [host for host in self.hosts if host in bystanders]:
            cause = f"{', '.join(outside)} would not take part in pool {self.name}"
            remedy = "Declare `farfleet_reconcile` for the whole group, or take those hosts out of it."
            yield PoolFault(first.host, "pool", cause, remedy)
        for each in self.terms:
            if differing := [option for option in SHARED_OPTIONS if each.shared[option] != first.shared[option]]:
                cause = f"this differs from what {first.host} declares for pool {self.name}"
                remedy = (
                    "Declare `farfleet_reconcile` once for the group; only the hosts' `devices` and opt-ins may differ."
                )
                yield PoolFault(each.host, differing[0], cause, remedy)
        identity = f"pool {first.group}" if first.group else first.host
        if first.plan_file and (other := plan_files.setdefault(first.plan_file, identity)) != identity:
            cause = f"two pools keep their plans in this file: {other} and {identity}"
            remedy = "Set `pool` to plan the hosts together, or give each a `plan` of its own."
            yield PoolFault(first.host, "plan", cause, remedy)


def form_pools(terms: Iterable[PoolTerms], groups: Mapping[str, Sequence[str]]) -> list[Pool]:
    """A group that is not in `groups` is taken to hold just the hosts that name it."""
    together: dict[tuple[str | None, str], list[PoolTerms]] = {}
    for each in terms:
        together.setdefault((each.group, "" if each.group else each.host), []).append(each)
    return [
        Pool(tuple(own), tuple(map(str, groups.get(group or "") or [each.host for each in own])))
        for (group, _), own in together.items()
    ]


def _without_env(value: Any) -> Any:
    """These hashes appear in results, and could be used to guess a secret. An `x-` key may hold an `env`'s anchor."""
    if isinstance(value, dict):
        kept = (key for key in value if key != "env" and str(key)[:2].lower() != "x-")
        return {key: _without_env(value[key]) for key in kept}
    return list(map(_without_env, value)) if isinstance(value, list) else value
