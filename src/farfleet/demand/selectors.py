"""Kubernetes' selectors of nodes and pods, as values that can be compared and matched."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object

# Stands for a Node's name among its labels. No label can have this key.
NODE_NAME = "the node's name"
INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        values = ", ".join(self.values)
        wordings = {
            "In": f"{self.key}={values}" if len(self.values) == 1 else f"{self.key} in ({values})",
            "NotIn": f"{self.key} notin ({values})",
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }
        return wordings.get(self.operator, self.key)

    def accepts(self, value: str | None) -> bool:
        """None stands for a label that is absent."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if value is None or len(self.values) != 1 or not all(map(INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


Requirements = tuple[Requirement, ...]
# The values that each of a node's labels may have, once its layout has changed.
Labels = Mapping[str, Collection[str]]


class NodeRule(NamedTuple):
    """A node must meet all the requirements of at least one alternative."""

    # What makes the rule, such as `node selector`.
    source: str
    alternatives: tuple[Requirements, ...]

    @classmethod
    def of_terms(cls, source: str, terms: Iterable[Object]) -> "NodeRule":
        """A term with no requirement matches no node."""
        parsed = (
            _expressions(term.get("matchExpressions"))
            + tuple(each._replace(key=NODE_NAME) for each in _expressions(term.get("matchFields")))
            for term in terms
        )
        return cls(source, tuple(filter(None, parsed)))

    def obstacle(self, labels: Labels) -> str | None:
        unmet = [
            next((each for each in requirements if not any(map(each.accepts, labels.get(each.key, [None])))), None)
            for requirements in self.alternatives
        ]
        if None in unmet:
            return None
        return f"its {self.source} wants {' or '.join(dict.fromkeys(map(str, unmet))) or 'nothing that a node has'}"


def equalities(labels: Mapping[str, str] | None) -> Requirements:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def of_label_selector(selector: Object) -> Requirements:
    return equalities(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def _expressions(listed: Iterable[Object] | None) -> Requirements:
    return tuple(Requirement(each["key"], each["operator"], tuple(each.get("values") or ())) for each in listed or ())
