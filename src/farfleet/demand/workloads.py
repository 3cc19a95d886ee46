"""The pods that a cluster has or will have, each with its state and its owner."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object, annotations_of, labels_of
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.jobs import has_ended
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.pods import (
    controller_of,
    daemon_set_of,
    is_static,
    is_terminating,
    uid_of,
)

from ..export.kubernetes import PREFIX
from ..export.names import safe_name
from .asks import is_gpu_resource
from .cluster import Snapshot
from .resources import requests_of

# The labels that hold the end of a ReplicaSet's name, by the kind that makes such ReplicaSets.
REVISION_LABELS = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
KUEUE_GATE = "kueue.x-k8s.io/admission"
NO_QUOTA = "it waits for Kueue's quota, which new slices do not raise"


class State(StrEnum):
    BOUND = "bound"
    WAITING = "waiting"
    SUSPENDED = "suspended"


class Owner(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Candidate:
    """A pod, or one that a suspended Job will make."""

    pod: Object
    owner: Owner
    state: State
    # The Node whose device it holds, or is about to.
    node: str | None = None
    # Why new slices would not start it, where that has nothing to do with any node.
    held_by: str | None = None


def candidates(cluster: Snapshot, pool_nodes: Collection[str]) -> Iterator[Candidate]:
    """Leave out the pods that are ending, and those that other nodes have. The bound ones come first."""
    pods = cluster.pods.values()
    live = [pod for pod in pods if not is_terminating(pod)]
    leaving = (pod for pod in pods if is_terminating(pod) and any(map(is_gpu_resource, requests_of(pod["spec"]))))
    freeing = {pod["spec"].get("nodeName") for pod in leaving}
    for pod in live:
        if (node := pod["spec"].get("nodeName")) in pool_nodes:
            yield Candidate(pod, _owner_of(pod, cluster), State.BOUND, node)
    for pod in (each for each in live if not each["spec"].get("nodeName")):
        owner, node = _owner_of(pod, cluster), pod["status"].get("nominatedNodeName")
        if node is None:
            yield Candidate(pod, owner, State.WAITING, held_by=_held_by(pod))
        elif node in pool_nodes and node in freeing:
            # It takes over the device of the pod that it preempts, which is not counted.
            yield Candidate(pod, owner, State.BOUND, node)
        elif node in pool_nodes:
            yield Candidate(pod, owner, State.WAITING, held_by=f"the scheduler has found it a place on {node}")
    started = Counter(controller.get("uid") for pod in live if (controller := controller_of(pod)))
    for job in cluster.jobs.values():
        yield from [_from_template(job)] * (_pods_to_come(job) - started[uid_of(job)])


def not_exported(found: Iterable[Candidate], own: Manifest, cluster: Snapshot) -> Iterator[Candidate]:
    """Leave out the pods that `farfleet export` made of the manifest's own services and tasks: it has those already."""
    services, tasks = {safe_name(each.name) for each in own.services}, {each.name for each in own.tasks}
    for each in found:
        job = cluster.jobs.get((each.owner.namespace, each.owner.name)) if each.owner.kind == "Job" else None
        is_task = job is not None and annotations_of(job).get(f"{PREFIX}name") in tasks
        if not is_task and labels_of(each.pod).get(f"{PREFIX}service") not in services:
            yield each


def _held_by(pod: Object) -> str | None:
    if gates := _gates(pod):
        return gates
    if daemon_set_of(pod):
        return "a DaemonSet's pod needs a device on one certain node, which a manifest cannot ask for"
    conditions = (each for each in pod["status"].get("conditions") or () if each["type"] == "PodScheduled")
    is_refused = any(each["status"] == "False" and each.get("reason") == "Unschedulable" for each in conditions)
    return None if is_refused else "no scheduler has found it unschedulable"


def _gates(pod: Object) -> str | None:
    names = [each["name"] for each in pod["spec"].get("schedulingGates") or ()]
    if not names:
        return None
    return NO_QUOTA if KUEUE_GATE in names else f"it is held by the scheduling gate {', '.join(names)}"


def _pods_to_come(job: Object) -> int:
    """Return how many pods a suspended Job would run at once."""
    spec, status = job["spec"], job.get("status", {})
    if not spec.get("suspend") or has_ended(job) or is_terminating(job):
        return 0
    parallelism, succeeded = spec.get("parallelism", 1), status.get("succeeded", 0)
    if spec.get("completions") is None:
        return 0 if succeeded else int(parallelism)
    stretches = (each.split("-") for each in (status.get("failedIndexes") or "").split(",") if each)
    given_up = sum(int(each[-1]) - int(each[0]) + 1 for each in stretches)
    return int(min(parallelism, spec["completions"] - succeeded - given_up))


def _from_template(job: Object) -> Candidate:
    template, metadata = job["spec"]["template"], job["metadata"]
    named = {"namespace": metadata["namespace"], "name": metadata["name"]}
    pod = {"metadata": {**(template.get("metadata") or {}), **named}, "spec": template["spec"]}
    held_by = NO_QUOTA if KUEUE_LABEL in labels_of(job) else _gates(pod)
    return Candidate(pod, _owner_of_job(job), State.SUSPENDED, held_by=held_by)


def _owner_of(pod: Object, cluster: Snapshot) -> Owner:
    """Return the owner whose name lasts: a Deployment's ReplicaSets come and go, as do a CronJob's Jobs."""
    namespace, controller = pod["metadata"]["namespace"], controller_of(pod)
    if controller is None or is_static(pod):
        return Owner(namespace, "Pod", pod["metadata"]["name"])
    kind, name, labels = controller["kind"], controller["name"], labels_of(pod)
    if kind == "Job" and (job := cluster.jobs.get((namespace, name))):
        return _owner_of_job(job)
    for maker, label in REVISION_LABELS.items():
        if kind == "ReplicaSet" and label in labels and name.endswith(f"-{labels[label]}"):
            return Owner(namespace, maker, name.removesuffix(f"-{labels[label]}"))
    return Owner(namespace, kind, name)


def _owner_of_job(job: Object) -> Owner:
    controller = controller_of(job) or {"kind": "Job", "name": job["metadata"]["name"]}
    return Owner(job["metadata"]["namespace"], controller["kind"], controller["name"])
