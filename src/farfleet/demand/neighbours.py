"""Pods' required affinity and anti-affinity to other pods."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object, labels_of

from .selectors import Requirements, of_label_selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Term(NamedTuple):
    # None for all.
    namespaces: frozenset[str] | None
    selector: Requirements
    # The label whose values divide the nodes into domains, such as hosts or zones.
    topology_key: str

    def selects(self, pod: Object) -> bool:
        if self.namespaces is not None and pod["metadata"]["namespace"] not in self.namespaces:
            return False
        labels = labels_of(pod)
        return all(each.accepts(labels.get(each.key)) for each in self.selector)


def terms_of(pod: Object, kind: str) -> tuple[Term, ...]:
    """`kind` is podAffinity or podAntiAffinity. A term that selects namespaces by their labels is passed over."""
    listed = ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(REQUIRED) or ()
    return tuple(
        Term(
            None
            if "namespaceSelector" in each
            else frozenset(each.get("namespaces") or [pod["metadata"]["namespace"]]),
            of_label_selector(each["labelSelector"]),
            each["topologyKey"],
        )
        for each in listed
        if each.get("labelSelector") is not None and not each.get("namespaceSelector")
    )


class Neighbours:
    """Where the cluster's pods are, with those that have been found a place."""

    def __init__(self) -> None:
        self._placed: list[tuple[Object, Mapping[str, str]]] = []
        # By term: the domains of the pods that it selects, and of the pods that have it as anti-affinity.
        self._selected: dict[Term, set[str]] = {}
        self._repelling: dict[Term, set[str]] = defaultdict(set)

    def add(self, pod: Object, node_labels: Mapping[str, str]) -> None:
        self._placed.append((pod, node_labels))
        for term, domains in self._selected.items():
            if term.topology_key in node_labels and term.selects(pod):
                domains.add(node_labels[term.topology_key])
        for term in terms_of(pod, "podAntiAffinity"):
            if term.topology_key in node_labels:
                self._repelling[term].add(node_labels[term.topology_key])

    def judge_for(self, pod: Object) -> Callable[[Mapping[str, str]], str | None]:
        """Return a function that says, from a node's labels, what keeps the pod away. It sees pods added later."""
        wanted = [(term, self._domains(term)) for term in terms_of(pod, "podAffinity")]
        shunned = [(term, self._domains(term)) for term in terms_of(pod, "podAntiAffinity")]
        shunning = [(term, domains) for term, domains in self._repelling.items() if term.selects(pod)]

        def obstacle(labels: Mapping[str, str]) -> str | None:
            for term, domains in wanted:
                # The first of some pods that want each other may go anywhere.
                is_first = not domains and term.selects(pod) and term.topology_key in labels
                if not is_first and labels.get(term.topology_key) not in domains:
                    return "its pod affinity is not met"
            for whose, terms in (("its", shunned), ("another pod's", shunning)):
                if any(labels.get(term.topology_key) in domains for term, domains in terms):
                    return f"{whose} anti-affinity keeps it away"
            return None

        return obstacle

    def _domains(self, term: Term) -> set[str]:
        if term not in self._selected:
            key = term.topology_key
            self._selected[term] = {labels[key] for pod, labels in self._placed if key in labels and term.selects(pod)}
        return self._selected[term]
