"""A Node's labels and taints, of which farfleet prunes only those that it set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...module_utils.concerns.labels.syntax import OWN_PREFIX
from .client import Object, labels_of
from .nodes import Annotation

OWNED = Annotation(f"{OWN_PREFIX}owned")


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
