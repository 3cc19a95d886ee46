"""Changes a DaemonSet or a node's group, and waits for the pods. Each write leaves a journal for the next run."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ....module_utils.core.errors import FarfleetError
from ....module_utils.core.waiting import POLL_SECONDS
from ...kubernetes.client import Api, Object, is_ready, labels_of
from ...kubernetes.nodes import get_node, node_path
from ...kubernetes.pods import daemon_set_of, daemon_set_path, is_terminating, pod_name, pod_path, pods_on
from .cluster_state import RECORD, DaemonSet, GroupLabels, list_daemonsets, node_of
from .podspec import FENCE, Settings

REVISION_LABEL = "controller-revision-hash"
ON_DELETE = {"type": "OnDelete"}
# With this as its pool label, a node is selected by no DaemonSet, whether fenced or farfleet's own.
BETWEEN_GROUPS = ""
NAMED_OBSTACLES = 5

# How much is left to do, and what is in the way.
Remaining = tuple[float, Sequence[str]]


class RolloutFailed(FarfleetError):
    kind = "rollout_failed"


@dataclass(frozen=True)
class Updater:
    api: Api
    timeout: float

    def roll(self, key: str, changes: Settings, replaced: Settings | None, only: Sequence[str] | None) -> None:
        """With `only`, replace just those nodes' pods and leave it paused. For `replaced`, see DaemonSetStep."""
        path = daemon_set_path(key)
        self.api.update(path, lambda data: _begin(DaemonSet(data), changes, replaced, pause=only is not None))
        self.wait(key, only)
        if only is None:
            self.api.update(path, lambda data: _record(DaemonSet(data).replaced, None))

    def wait(self, key: str, only: Sequence[str] | None = None) -> None:
        expected = set(only or ())
        self._until_done(f"DaemonSet {key}", lambda: self._advance(key, only, expected))

    def move(self, name: str, wanted: GroupLabels) -> None:
        """Let the old pod go before the new one starts: they share a socket, which the old one deletes."""
        node = get_node(self.api, name)
        present = GroupLabels.of(node)
        journal = asdict(GroupLabels.before_move(node) or present)
        daemonsets = {each.key: each for each in list_daemonsets(self.api) if each.is_plugin}
        later = {key for key, each in daemonsets.items() if each.spec.selects(name, wanted.labels_on(node))}
        self.label(name, wanted if present.pool == wanted.pool else replace(present, pool=BETWEEN_GROUPS), journal)

        def leaving() -> Remaining:
            pods = [pod for pod in pods_on(self.api, name) if daemon_set_of(pod) in daemonsets.keys() - later]
            return len(pods), [f"pod {pod_name(pod)} has not stopped" for pod in pods]

        def arriving() -> Remaining:
            pods = [pod for key in later for pod in daemonsets[key].list_pods(self.api)]
            obstacles = _unready(pods, {name} if later else set())
            return len(obstacles), obstacles

        self._until_done(f"Node {name}", leaving)
        self.label(name, wanted, journal)
        self._until_done(f"Node {name}", arriving)
        self.label(name, wanted)

    def label(self, name: str, wanted: GroupLabels, journal: Object | None = None) -> None:
        metadata = _record(dict(wanted.replaced), journal)["metadata"]
        self.api.patch(node_path(name), {"metadata": {**metadata, "labels": wanted.labels}})

    def _advance(self, key: str, only: Sequence[str] | None, expected: set[str]) -> Remaining:
        daemonset = DaemonSet(self.api.request("GET", daemon_set_path(key)))
        status = daemonset.data["status"]
        if status.get("observedGeneration", 0) < daemonset.data["metadata"]["generation"]:
            return math.inf, ["the DaemonSet controller has not seen the change"]
        pods = [pod for pod in daemonset.list_pods(self.api) if only is None or node_of(pod) in only]
        if daemonset.data["spec"]["updateStrategy"]["type"] == ON_DELETE["type"]:
            return self._replace_one(daemonset, pods, expected)
        desired, updated = status["desiredNumberScheduled"], status.get("updatedNumberScheduled", 0)
        available = status.get("numberAvailable", 0)
        summary = f"of {desired} pods, {updated} are updated and {available} available"
        return abs(desired - updated) + abs(desired - available), [summary, *_unready(pods, set(map(node_of, pods)))]

    def _replace_one(self, daemonset: DaemonSet, pods: list[Object], expected: set[str]) -> Remaining:
        path = f"/apis/apps/v1/namespaces/{daemonset.data['metadata']['namespace']}/controllerrevisions"
        revisions = self.api.items(path, labelSelector=daemonset.selector)
        own = [each for each in revisions if daemon_set_of(each) == daemonset.key]
        latest = labels_of(max(own, key=lambda each: each["revision"]))[REVISION_LABEL]
        outdated = [pod for pod in pods if labels_of(pod).get(REVISION_LABEL) != latest and not is_terminating(pod)]
        obstacles = _unready(pods, (expected | set(map(node_of, pods))) - set(map(node_of, outdated)))
        # Delete unready pods at once. Delete ready ones singly, and only while every new pod is ready.
        due = [pod for pod in outdated if not is_ready(pod)] or ([] if obstacles else outdated[:1])
        for pod in due:
            expected.add(node_of(pod))
            self.api.delete(pod_path(pod))
        return 2 * len(outdated) + len(obstacles), obstacles

    def _until_done(self, where: str, check: Callable[[], Remaining]) -> None:
        least, deadline = math.inf, time.monotonic() + self.timeout
        while True:
            left, obstacles = check()
            if not left:
                return
            if left < least:
                least, deadline = left, time.monotonic() + self.timeout
            if time.monotonic() >= deadline:
                raise RolloutFailed(
                    f"the rollout made no progress for {self.timeout:g} s: {'; '.join(obstacles[:NAMED_OBSTACLES])}",
                    where=where,
                    remedy="Check `image`, the nodes' driver and `kubectl get events`, or raise `rollout_timeout`.",
                )
            time.sleep(POLL_SECONDS)


def _begin(daemonset: DaemonSet, changes: Settings, replaced: Settings | None, *, pause: bool) -> Object:
    before, journal = daemonset.data["spec"], daemonset.journal
    strategy = journal.pop("strategy", before["updateStrategy"])
    # The fence guards other groups, so a rollback of this one's mode must not lift it.
    earlier = {key: daemonset.spec.get(key) for key in changes if key != FENCE} | journal.get("earlier", {})
    journal = {"replaced": daemonset.replaced, **journal, "earlier": earlier}
    if pause:
        journal["strategy"] = strategy
    template = before["template"] | {"spec": daemonset.spec.changed(changes).data}
    after = before | {"template": template, "updateStrategy": ON_DELETE if pause else strategy}
    record = _record(daemonset.replaced if replaced is None else replaced, journal)
    return record | {"spec": _merge_patch(before, after)}


def _record(replaced: Settings, journal: Object | None) -> Object:
    record = {key: value for key, value in {"replaced": replaced, "journal": journal}.items() if value}
    return {"metadata": {"annotations": RECORD.patch(record)}}


def _merge_patch(before: Any, after: Any) -> Any:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    differing = (key for key in before | after if before.get(key) != after.get(key))
    return {key: _merge_patch(before.get(key), after.get(key)) for key in differing}


def _unready(pods: Sequence[Object], nodes: set[str]) -> list[str]:
    """Say why each of the nodes lacks a ready pod."""
    by_node = {node_of(pod): pod for pod in sorted(pods, key=is_terminating, reverse=True)}
    obstacles = []
    for node in sorted(nodes):
        pod = by_node.get(node)
        if pod is None:
            obstacles.append(f"{node} has no pod (is it tainted?)")
        elif is_terminating(pod):
            obstacles.append(f"the old pod on {node} has not stopped")
        elif not is_ready(pod):
            states = (each.get("state", {}).get("waiting", {}) for each in pod["status"].get("containerStatuses", ()))
            reason = next((state["reason"] for state in states if "reason" in state), "not ready")
            obstacles.append(f"pod {pod_name(pod)} on {node} is {reason}")
    return obstacles
