"""What a pod's controller means for a drain: whether the pod stays, and whether it would be made again."""

from collections.abc import Iterator, Sequence

from . import jobs
from .client import Api, Object
from .errors import Forbidden
from .pods import UNFINISHED, controller_of, daemon_set_of, daemon_set_path, devices_of, is_static, pod_name


def stays(api: Api, pod: Object) -> bool:
    """A static pod does, and a DaemonSet's unless the DaemonSet is known to be gone."""
    daemon_set, owner = daemon_set_of(pod), controller_of(pod)
    if not (daemon_set and owner):
        return is_static(pod)
    try:
        return owner["apiVersion"] != "apps/v1" or api.get(daemon_set_path(daemon_set)) is not None
    except Forbidden:
        return True


def nodes_with_work(api: Api) -> dict[str, bool]:
    """Name the Nodes that have a pod which a drain would evict or wait for, each with whether one holds a device."""
    busy: dict[str, bool] = {}
    # A DaemonSet has a pod on every node, and is asked about only once.
    staying: set[str] = set()
    for pod in api.items("/api/v1/pods", fieldSelector=f"spec.nodeName!=,{UNFINISHED}"):
        node, daemon_set = pod["spec"]["nodeName"], daemon_set_of(pod)
        if busy.get(node) or daemon_set in staying:
            continue
        if not stays(api, pod):
            busy[node] = bool(devices_of(pod))
        elif daemon_set:
            staying.add(daemon_set)
    return busy


def lost_work(api: Api, pods: Sequence[Object]) -> Iterator[str]:
    """Name those of the pods, none of which stays, that would not run again if all were evicted."""
    if unmanaged := [pod for pod in pods if not controller_of(pod) or daemon_set_of(pod)]:
        yield f"{', '.join(map(pod_name, unmanaged))}, which no controller would make again"
    by_job: dict[tuple[str, str, str], list[Object]] = {}
    for pod in pods:
        if (owner := controller_of(pod)) and (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job"):
            by_job.setdefault((pod["metadata"]["namespace"], owner["name"], owner["uid"]), []).append(pod)
    for (namespace, name, uid), members in by_job.items():
        try:
            job = api.get(jobs.job_path(namespace, name))
        except Forbidden as error:
            error.remedy = (
                f"Grant `get` on `jobs`, so that farfleet can tell whether evicting {pod_name(members[0])} would fail "
                "its Job, or set `evict_unmanaged: true` in `farfleet_scheduler`."
            )
            raise
        if job and job["metadata"]["uid"] == uid:
            yield from (f"{pod_name(pod)}, whose Job {name} {reason}" for pod, reason in jobs.losses(job, members))
