"""The inventory variables, and how each becomes a request to a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

from ..module_utils.errors import FarfleetError, InvalidInput
from ..module_utils.mig.model import GpuModel
from . import schemas
from .documents import Document, Place

PREFIX = "farfleet_"
# Options that say how to converge rather than what to.
POLICY_OPTIONS = ("allow", "lock_timeout")
PULL_MODE = "farfleet_pull_mode"
# A node that pulls cannot drain itself, or resume after a reboot.
CONTROLLER_OPT_INS = ("drain", "reboot")


@dataclass(frozen=True)
class Context:
    """One host's declaration of one concern, in its surroundings."""

    host: str
    # Another variable of this host, templated; None if it is unset.
    variable: Callable[[str], Any]
    # Looks a relative path up as Ansible's modules do; raises InvalidInput if there is no such file.
    find_file: Callable[[str], Path]
    # Describes a place inside the declaration, for an error's `where`.
    locate: Callable[[Place], str]
    # The host's GPUs by index, where they are declared. Offline checks skip what needs them otherwise.
    gpus: tuple[GpuModel, ...] | None = None


@dataclass(frozen=True)
class Concern:
    """`name` is that of its schema and of its module in declarations/, which defines

    faults(options, context), yielding what is wrong beyond the schema, with no GPU or network; and, where the
    concern has a `node_module`, node_options(options, context), returning what that module is sent.
    """

    name: str
    node_module: str | None = None

    @property
    def variable(self) -> str:
        return f"{PREFIX}{self.name}"

    def faults(self, options: Any, context: Context) -> list[FarfleetError]:
        found = schemas.faults(self.name, options, context.locate)
        if found:
            return found
        try:
            deeper: Iterable[FarfleetError] = self._declaration().faults(options, context)
            found += deeper
        except FarfleetError as error:
            found.append(error)
        return found

    def node_options(self, options: Mapping[str, Any], context: Context) -> dict[str, Any]:
        schemas.require_none(self.faults(options, context))
        own = {key: value for key, value in options.items() if key not in POLICY_OPTIONS}
        prepared: dict[str, Any] = self._declaration().node_options(own, context)
        return prepared

    def _declaration(self) -> Any:
        return import_module(f".declarations.{self.name}", __package__)


# In the order in which site.yml converges them.
CONCERNS = {
    concern.name: concern
    for concern in (
        Concern("scheduler", "drain"),
        Concern("cpusets", "cpuset"),
        Concern("mig", "mig"),
        Concern("runtime", "container_runtime"),
        Concern("reconcile", "reconcile"),
        Concern("mlu", "mlu_cards"),
        Concern("pull", "pull"),
        Concern("scheduler_config", "scheduler_config"),
        Concern("labels", "feature_file"),
    )
}


OTHER_VARIABLES = ("farfleet_allow", "farfleet_hardware")
VARIABLE_OF_MODULE = {"container_runtime": "runtime", "node_labels": "labels"}


def misspelt_variables(names: Iterable[str]) -> list[FarfleetError]:
    """Find variables that nearly name one of farfleet's: unset, that one would silently mean "leave it alone"."""
    known = [concern.variable for concern in CONCERNS.values()] + list(OTHER_VARIABLES)
    return [
        InvalidInput("farfleet has no such variable", where=name, remedy=f"Did you mean {meant}?")
        for name in names
        if name[:1] in "fF" and name not in known and not name.endswith("_result") and (meant := _meant(name, known))
    ]


def _meant(name: str, known: Iterable[str]) -> str | None:
    prefix, _, rest = name.lower().partition("_")
    if not get_close_matches(f"{prefix}_", [PREFIX], cutoff=0.85):
        return None
    by_suffix = {each.removeprefix(PREFIX): each for each in known}
    # In a word as short as mig, two swapped letters are too far off to count as close.
    swapped = [suffix for suffix in by_suffix if sorted(suffix) == sorted(rest)]
    by_suffix |= {module: by_suffix[suffix] for module, suffix in VARIABLE_OF_MODULE.items()}
    close = swapped or get_close_matches(rest, by_suffix, n=1, cutoff=0.8)
    return by_suffix[close[0]] if close else None


def is_pulled(variable: Callable[[str], Any]) -> bool:
    """From `-e name=true` it comes as text."""
    return str(variable(PULL_MODE)).lower() in ("true", "yes", "1")


def policy_options(context: Context, *sources: Mapping[str, Any]) -> dict[str, Any]:
    """Return what Policy.parse reads. Opt-ins add up over `sources`."""
    policy: dict[str, Any] = {"allow": []}
    for source in sources:
        given = {key: source[key] for key in POLICY_OPTIONS if source.get(key) is not None}
        schemas.require_valid("policy", Document(given, "options"))
        policy |= {**given, "allow": [*policy["allow"], *given.get("allow", ())]}
    if is_pulled(context.variable):
        policy["allow"] = [opt_in for opt_in in policy["allow"] if opt_in not in CONTROLLER_OPT_INS]
    scheduler = context.variable("farfleet_scheduler")
    if scheduler is not None:
        schemas.require_valid("scheduler", Document(scheduler, "farfleet_scheduler"))
        policy["scheduler"] = scheduler["name"]
        # A preview of site.yml only shows the drain, so the work that it would take away is still there.
        if context.variable("ansible_check_mode") and context.variable("farfleet_drains"):
            policy["drain_follows"] = True
    return policy
