"""Foresees what the Job controller makes of an eviction, which it counts as a failure unless told otherwise."""

from collections.abc import Iterator, Sequence

from .client import Object, annotations_of
from .pods import is_terminating

INDEX = "batch.kubernetes.io/job-completion-index"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
ENDING = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget")
# What a container exits with when SIGTERM or SIGKILL ends it.
EVICTED_EXIT_CODES = (143, 137)
EVICTED_CONDITIONS = {"DisruptionTarget": "True", "Ready": "False", "ContainersReady": "False"}


def job_path(namespace: str, name: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}"


def has_ended(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(each["type"] in ENDING and each["status"] == "True" for each in conditions)


def losses(job: Object, pods: Sequence[Object]) -> Iterator[tuple[Object, str]]:
    """Yield the Job's pods that would not run again if all of `pods` were evicted, each with the reason."""
    spec, status = job["spec"], job.get("status", {})
    if has_ended(job) or is_terminating(job) or spec.get("suspend"):
        return
    counted = [pod for pod in pods if "Count" in _actions(job, pod)]
    is_at_limit = _failures(job) + len(counted) > spec["backoffLimit"]
    for pod in pods:
        actions, notes = _actions(job, pod), annotations_of(pod)
        index_failures = int(notes[INDEX_FAILURES]) if notes.get(INDEX_FAILURES, "").isdecimal() else 0
        if "FailJob" in actions:
            yield pod, "would fail by its podFailurePolicy"
        elif "FailIndex" in actions:
            yield pod, f"would lose index {notes.get(INDEX)} by its podFailurePolicy"
        elif "Count" in actions and is_at_limit:
            yield pod, f"would pass its backoffLimit of {spec['backoffLimit']}"
        elif "Count" in actions and index_failures >= spec.get("backoffLimitPerIndex", index_failures + 1):
            yield pod, f"would pass its backoffLimitPerIndex of {spec['backoffLimitPerIndex']}"
        elif "completions" not in spec and status.get("succeeded"):
            yield pod, "has no `completions`, and so starts no more pods now that one has succeeded"


def _failures(job: Object) -> int:
    """Include those that the controller has yet to count, such as a pod just evicted from another node."""
    status = job.get("status", {})
    uncounted = len(status.get("uncountedTerminatedPods", {}).get("failed", ()))
    counts_once_stopped = job["spec"].get("podReplacementPolicy") == "Failed"
    return int(status.get("failed", 0) + uncounted + (status.get("terminating", 0) if counts_once_stopped else 0))


def _actions(job: Object, pod: Object) -> set[str]:
    """Return what the first matching rule says, for each way in which the pod may end."""
    rules = job["spec"].get("podFailurePolicy", {}).get("rules", ())
    return {
        next((rule["action"] for rule in rules if _matches(rule, pod, exit_code)), "Count")
        for exit_code in EVICTED_EXIT_CODES
    }


def _matches(rule: Object, pod: Object, exit_code: int) -> bool:
    if codes := rule.get("onExitCodes"):
        # An init container has already succeeded, unless it is a sidecar.
        finished = [each["name"] for each in pod["spec"].get("initContainers", ()) if "restartPolicy" not in each]
        is_listed = exit_code in codes["values"]
        return codes.get("containerName") not in finished and is_listed == (codes["operator"] == "In")
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())} | EVICTED_CONDITIONS
    return any(conditions.get(each["type"]) == each["status"] for each in rule.get("onPodConditions") or ())
