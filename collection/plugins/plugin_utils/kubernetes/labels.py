"""A Node's labels and taints, of which farfleet prunes only those that it set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils.concerns.labels.syntax import OWN_PREFIX
from ...module_utils.core.converge import Resource
from ...module_utils.core.steps import Disruption, OptIn, Step
from .client import Api, Object, labels_of
from .nodes import Annotation, get_node, is_static, node_path, pod_name, pods_on

OWNED = Annotation(f"{OWN_PREFIX}owned")
EVICTING = ":NoExecute"


@dataclass(frozen=True)
class Marks:
    """Labels by key, or taints' values by `key:effect`."""

    values: Mapping[str, str]
    # For each key that farfleet set: the value, and the one that it replaced, if any.
    owned: Mapping[str, Sequence[str | None]]

    def converged(self, wanted: Mapping[str, str]) -> Marks:
        values, owned = dict(self.values), {}
        for key, (ours, replaced) in self.owned.items():
            # A value that someone has changed since is theirs now.
            if key not in wanted and values.get(key) == ours:
                del values[key]
                values |= {} if replaced is None else {key: replaced}
        for key, value in wanted.items():
            if key in self.owned:
                owned[key] = [value, self.owned[key][1]]
            elif key.startswith(OWN_PREFIX):
                owned[key] = [value, None]
            elif values.get(key) != value:
                owned[key] = [value, values.get(key)]
        return Marks(values | dict(wanted), owned)

    def differences(self, later: Marks) -> dict[str, str | None]:
        keys = sorted({*self.values, *later.values})
        return {key: later.values.get(key) for key in keys if self.values.get(key) != later.values.get(key)}


@dataclass(frozen=True)
class NodeMarks:
    labels: Marks
    taints: Marks

    @classmethod
    def of(cls, node: Object) -> NodeMarks:
        record = OWNED.load(node) or {}
        taints = {_identity(taint): taint.get("value", "") for taint in node["spec"].get("taints", ())}
        return cls(Marks(labels_of(node), record.get("labels", {})), Marks(taints, record.get("taints", {})))

    def patch_for(self, node: Object) -> Object | None:
        """Return the merge patch that gives the node these marks."""
        present = NodeMarks.of(node)
        if present == self:
            return None
        record = {name: marks.owned for name, marks in vars(self).items() if marks.owned}
        labels, taints = present.labels.differences(self.labels), present.taints.differences(self.taints)
        kept = [taint for taint in node["spec"].get("taints", ()) if _identity(taint) not in taints]
        added = [as_taint(identity, value) for identity, value in taints.items() if value is not None]
        metadata = {"labels": labels, "annotations": OWNED.patch(record)}
        return {"metadata": metadata, **({"spec": {"taints": kept + added}} if taints else {})}


@dataclass(frozen=True)
class Observed:
    marks: NodeMarks
    # Pods that the taints still to be set would evict.
    evicted: tuple[str, ...]


@dataclass
class NodeLabels(Resource[Observed, Step]):
    api: Api
    node_name: str
    labels: Mapping[str, str]
    taints: Mapping[str, str]
    # A copy that the caller has already listed, for a preview that costs no request.
    listed: Object | None = None

    def __post_init__(self) -> None:
        self.name = f"Node {self.node_name}"

    def observe(self) -> Observed:
        marks = NodeMarks.of(self.listed or get_node(self.api, self.node_name))
        evicting = [
            as_taint(identity, value)
            for identity, value in self.taints.items()
            if identity.endswith(EVICTING) and marks.taints.values.get(identity) != value
        ]
        pods = pods_on(self.api, self.node_name) if evicting else []
        evicted = (pod for pod in pods if not (is_static(pod) or all(tolerates(pod, each) for each in evicting)))
        return Observed(marks, tuple(map(pod_name, evicted)))

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[Step]:
        before, after = observed.marks, self._converged(observed.marks)
        if before == after:
            return []
        changes = [
            f"remove {noun} {key}" if value is None else f"set {noun} {key}={value}"
            for noun, earlier, later in (("label", before.labels, after.labels), ("taint", before.taints, after.taints))
            for key, value in earlier.differences(later).items()
        ]
        # One step, because it is one write.
        step = Step("label", self.name, ", ".join(changes) or "record which labels are farfleet's", Disruption.NONE)
        if observed.evicted:
            reason = f"NoExecute evicts {', '.join(observed.evicted)}"
            step = replace(step, needs=(OptIn.DRAIN,), reason=reason)
        return [step]

    def apply(self, step: Step) -> None:
        self.api.update(node_path(self.node_name), lambda node: self._converged(NodeMarks.of(node)).patch_for(node))

    def restore(self, observed: Observed) -> None:
        def undo(node: Object) -> Object | None:
            now, then = NodeMarks.of(node), observed.marks
            labels = _undone(now.labels, then.labels, self.labels)
            return NodeMarks(labels, _undone(now.taints, then.taints, self.taints)).patch_for(node)

        self.api.update(node_path(self.node_name), undo)

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        shown = self._converged(observed.marks) if steps else observed.marks
        return {
            noun: {key: marks.values[key] for key in sorted({*wanted, *earlier.owned}) if key in marks.values}
            for noun, marks, earlier, wanted in (
                ("labels", shown.labels, observed.marks.labels, self.labels),
                ("taints", shown.taints, observed.marks.taints, self.taints),
            )
        }

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        taints = [as_taint(identity, value) for identity, value in self.taints.items()]
        return {"via": "api", "labels": dict(self.labels), "taints": taints}

    def _converged(self, marks: NodeMarks) -> NodeMarks:
        return NodeMarks(marks.labels.converged(self.labels), marks.taints.converged(self.taints))


def with_derived(node: Object, derived: Mapping[str, str]) -> Object | None:
    """Return the patch that publishes the derived labels, and leaves the declared ones as they are."""
    marks = NodeMarks.of(node)
    values = marks.labels.values
    declared = {key: values[key] for key in marks.labels.owned if key in values and not key.startswith(OWN_PREFIX)}
    return replace(marks, labels=marks.labels.converged(declared | dict(derived))).patch_for(node)


def as_taint(identity: str, value: str) -> dict[str, str]:
    key, effect = identity.rsplit(":", 1)
    return {"key": key, "value": value, "effect": effect}


def tolerates(pod: Object, taint: Mapping[str, str]) -> bool:
    """Whether a pod, or a pod template, tolerates the taint with no time limit."""
    return any(
        toleration.get("effect", taint["effect"]) == taint["effect"]
        and toleration.get("key", taint["key"]) == taint["key"]
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint["value"])
        and "tolerationSeconds" not in toleration
        for toleration in pod["spec"].get("tolerations", ())
    )


def blocking_taints(taints: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return the taints that keep a DaemonSet's new pod off the node, unless it tolerates them."""
    # Kubernetes' own taints come and go, and it lets DaemonSets' pods tolerate them.
    lasting = (identity for identity in taints if not identity.startswith("node.kubernetes.io/"))
    return {each: as_taint(each, taints[each]) for each in lasting if not each.endswith(":PreferNoSchedule")}


def _identity(taint: Mapping[str, str]) -> str:
    return f"{taint['key']}:{taint['effect']}"


def _undone(now: Marks, then: Marks, wanted: Mapping[str, str]) -> Marks:
    touched = then.differences(then.converged(wanted))
    others = {key: value for key, value in now.values.items() if key not in touched}
    return Marks(others | {key: then.values[key] for key in touched if key in then.values}, then.owned)
