"""`farfleet_scheduler`: what starts work on a node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.core.json_value import JsonValue
from ....module_utils.registry import CONCERNS
from ...inputs import schemas
from ...inputs.context import Context
from ...inputs.documents import Document
from ...kubernetes.client import Cluster
from ...kubernetes.kubeconfig import kubeconfig_faults
from ..declarations import faults_in

KUBERNETES_KEYS = ("mig_strategy", "kubeconfig", "context", "restart_pods", "evict_unmanaged", "verify_devices")
COMMAND_KEYS = ("drain_command", "resume_command")


@dataclass(frozen=True)
class Scheduler(JsonValue):
    name: str
    node_name: str
    # A number of nodes, or a percentage such as 25%.
    max_unavailable: int | str
    drain_timeout: float
    resume_timeout: float
    restart_pods: tuple[str, ...]
    evict_unmanaged: bool
    drain_command: tuple[str, ...] = ()
    resume_command: tuple[str, ...] = ()
    mig_strategy: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    verify_devices: bool = True

    @classmethod
    def parse(cls, options: Mapping[str, Any], host: str) -> Scheduler:
        """Fill in the schema's defaults. The options are valid."""
        return cls.from_json({"node_name": host, **schemas.defaults("scheduler"), **options})

    @property
    def is_kubernetes(self) -> bool:
        return self.name == "kubernetes"

    @property
    def limit(self) -> int:
        """A percentage that `among` has not resolved counts as 1, the least that it can allow."""
        return 1 if isinstance(self.max_unavailable, str) else int(self.max_unavailable)

    def among(self, hosts: int) -> Scheduler:
        """Resolve a percentage of so many hosts as Ansible's `serial` does: rounded down, and at least 1."""
        if not isinstance(self.max_unavailable, str):
            return self
        return replace(self, max_unavailable=max(1, hosts * int(self.max_unavailable.removesuffix("%")) // 100))


def declared(context: Context) -> Scheduler | None:
    """Return the host's scheduler, from the context of any of its concerns."""
    concern = CONCERNS["scheduler"]
    options = context.variable(concern.variable)
    if options is None:
        return None
    own = Context(context.host, context.variable, context.find_file, Document(None, concern.variable).locate)
    schemas.require_none(faults_in(concern.name, options, own))
    return Scheduler.parse(options, context.host)


def cluster_for(options: Mapping[str, Any], context: Context) -> Cluster:
    """Return the cluster that a concern's own `kubeconfig` and `context` name, or else the scheduler's."""
    chosen = {**(context.variable(CONCERNS["scheduler"].variable) or {}), **options}
    kubeconfig = chosen.get("kubeconfig")
    if kubeconfig and not kubeconfig.startswith(("/", "~")):
        kubeconfig = str(context.find_file(kubeconfig))
    return Cluster(kubeconfig, chosen.get("context"))


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    name = options["name"]
    for key in COMMAND_KEYS if name == "kubernetes" else KUBERNETES_KEYS:
        if key in options:
            yield context.fault(f"this option does not apply to {name}", "Remove it.", key)
    for given, partner in (COMMAND_KEYS, COMMAND_KEYS[::-1]):
        if name != "kubernetes" and given in options and partner not in options:
            yield context.fault(f"{partner} is missing", "Give both or neither.", given)
    yield from kubeconfig_faults(options, context)


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    """The survey asks a node about a drain that was never ended. Kubernetes keeps that in its API."""
    scheduler = Scheduler.parse(options, context.host)
    return {} if scheduler.is_kubernetes else {**drain_options(scheduler), "stage": "status"}


def drain_options(scheduler: Scheduler) -> dict[str, Any]:
    keys = ("node_name", "drain_timeout", "resume_timeout", *COMMAND_KEYS)
    return {key: getattr(scheduler, key) for key in keys} | {"max_unavailable": scheduler.limit}


def require_drainable(scheduler: Scheduler) -> None:
    if scheduler.name not in ("kubernetes", "slurm") and not scheduler.drain_command:
        raise InvalidInput(
            f"{scheduler.node_name} needs a drain, and farfleet has none built in for {scheduler.name}",
            where="farfleet_scheduler",
            remedy="Add `drain_command` and `resume_command`.",
        )
