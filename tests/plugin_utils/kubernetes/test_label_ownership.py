"""Whatever is declared in turn, other people's labels survive."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.labels import OWNED, Marks, NodeMarks, tolerates

label_sets = st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["", "x", "y"]))


@given(theirs=label_sets, declarations=st.lists(label_sets, max_size=5))
def test_the_node_always_has_their_labels_under_ours(theirs, declarations):
    marks = Marks(theirs, {})
    for wanted in [*declarations, {}]:
        marks = marks.converged(wanted)
        assert marks.values == theirs | wanted
        assert marks.converged(wanted) == marks
    assert marks.owned == {}


def test_a_label_that_someone_has_changed_since_is_not_pruned():
    ours = Marks({}, {}).converged({"pool": "a"})
    assert Marks({"pool": "b"}, ours.owned).converged({}) == Marks({"pool": "b"}, {})


@pytest.mark.parametrize(
    ("toleration", "stays"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "pool", "value": "a"}, True),
        ({"key": "pool", "value": "b"}, False),
        ({"key": "pool", "operator": "Exists", "effect": "NoSchedule"}, False),
        ({"key": "pool", "operator": "Exists", "tolerationSeconds": 60}, False),
    ],
)
def test_tolerations(toleration, stays):
    taint = {"key": "pool", "value": "a", "effect": "NoExecute"}
    assert tolerates({"spec": {"tolerations": [toleration]}}, taint) == stays


@pytest.mark.parametrize(("text", "cause"), [("{", "not farfleet's record"), ('{"version": 2}', "a newer farfleet")])
def test_a_record_that_cannot_be_read_stops_the_pruning(text, cause):
    node = {"metadata": {"name": "gpu-1", "annotations": {OWNED.key: text}}, "spec": {}}
    with pytest.raises(FarfleetError, match=f"gpu-1: annotation farfleet.node/owned: .*{cause}"):
        NodeMarks.of(node)
