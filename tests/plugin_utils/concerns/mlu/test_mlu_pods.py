import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.compatibility import guidance
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.options import MluOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.pods import best_fit
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.podspec import PodSpec
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document, read_documents
from tests.support.mlu import DEFAULT, SHARING, VCORE, VMEMORY, VMLU, mlu_pod

OLDER = SHARING | {"scheduler": {"name": "hami", "version": "2.3.9"}}
MLUNUM, WHOLE = "cambricon.com/mlunum", "cambricon.com/mlu"
USE, AVOID = "cambricon.com/use-mlutype", "cambricon.com/nouse-mlutype"


def check(pod, declaration=SHARING):
    return best_fit(Document(pod, "pod"), [declaration])


def annotated(annotations, limits=None):
    return mlu_pod(limits or {VMLU: 1}) | {"metadata": {"annotations": annotations}}


@pytest.mark.parametrize(
    "declaration",
    [SHARING, OLDER, SHARING | {"device_type": "mlu370"}, SHARING | {"scheduler": {"name": "other"}}]
    + [DEFAULT | {"mode": mode} for mode in ("default", "env-share", "mim", "topology-aware")],
)
def test_the_sample_pod_is_clean(declaration):
    found = check(guidance(MluOptions.parse(declaration))["sample_pod"], declaration)
    assert (found.errors, found.warnings) == ([], [])


@pytest.mark.parametrize(
    ("limits", "declaration", "message"),
    [
        ({VMLU: 2, VMEMORY: 20}, SHARING, "only with one card, and this asks for 2"),
        ({VCORE: 20}, SHARING, "only with one card, and this asks for none"),
        ({MLUNUM: 2, VCORE: 20}, OLDER, "only with one card"),
        ({MLUNUM: 1, VMEMORY: 50}, SHARING, "Ask for cambricon.com/vmlu. One vmemory is then 256 MiB, not 1%"),
        ({VMLU: 1}, OLDER, "Ask for cambricon.com/mlunum"),
        ({MLUNUM: 1, VMEMORY: 165}, OLDER, "165 is not a percentage"),
        ({VMLU: 1, VCORE: 101}, SHARING, "101 is not a percentage"),
        ({VMLU: 1, VMEMORY: "5Gi"}, SHARING, "so write 20"),
        ({VMLU: 1, VMEMORY: "50%"}, SHARING, "each 256 MiB"),
        ({VMLU: 1, VMEMORY: 20480}, SHARING, "For 20480 MiB, write 80"),
        ({VMLU: 0.5}, SHARING, "not a whole number"),
        ({"Cambricon.com/vMLU": 1}, SHARING, "Did you mean cambricon.com/vmlu?"),
        ({VMLU: 1, VMEMORY: 1}, SHARING | {"device_type": "mlu370"}, "mlu370.smlu.vmemory?"),
        ({WHOLE: 1}, SHARING, "mode dynamic-smlu does not offer"),
        ({VMLU: 1}, DEFAULT, "mode default does not offer"),
    ],
)
def test_each_mistake_is_one_error(limits, declaration, message):
    (error,) = check(mlu_pod(limits), declaration).errors
    assert message in str(error)


@pytest.mark.parametrize(("units", "size"), [(165, "are 42,240 MiB"), ("50", "are 12,800 MiB, not 50%")])
def test_memory_is_shown_in_mib(units, size):
    found = check(mlu_pod({VMLU: 1, VMEMORY: units}))
    assert (found.errors, found.notes[0].endswith(size)) == ([], True)


def test_several_cards_belong_in_a_whole_card_pool():
    (warning,) = check(mlu_pod({VMLU: 2})).warnings
    assert "pool with mode default" in warning.remedy
    pods = Document({"kind": "List", "items": [mlu_pod({WHOLE: 2}), mlu_pod({VMLU: 1, VCORE: 500})]}, "pods")
    (error,) = best_fit(pods, [DEFAULT, SHARING]).errors
    assert "500 is not a percentage" in error.cause


def test_one_container_at_most_and_no_init_container():
    pod = mlu_pod({VMLU: 1})
    pod["spec"] = dict.fromkeys(["initContainers"], pod["spec"]["containers"]) | {
        "containers": pod["spec"]["containers"] * 2
    }
    assert [error.where for error in check(pod).errors] == [
        "pod.spec.initContainers[0].resources",
        "pod.spec.containers[1].resources",
    ]


@pytest.mark.parametrize(
    ("annotations", "fitting"),
    [
        ({USE: "MLU370"}, ["MLU370-X8", "MLU370-S4"]),
        ({USE: "mlu370-x8, 590"}, ["MLU370-X8", "MLU590-M9"]),
        ({AVOID: "MLU590,MLU370-S4"}, ["MLU370-X8"]),
    ],
)
def test_an_ignored_annotation_comes_with_a_selector_that_works(annotations, fitting):
    (warning,) = check(annotated(annotations)).warnings
    spec = PodSpec(mlu_pod({})["spec"] | yaml.safe_load(re.findall("`(.*?)`", warning.remedy)[-1]))
    assert [
        model
        for model in ("MLU370-X8", "MLU370-S4", "MLU590-M9")
        if spec.selects("node", {"farfleet.node/mlu.model": model, "farfleet.node/mlu.family": model[:6].lower()})
    ] == fitting
    assert check(annotated(annotations, {MLUNUM: 1}), OLDER).warnings == []


def test_contradictory_annotations():
    assert "both required and excluded" in str(check(annotated({USE: "MLU370", AVOID: "mlu370"})).errors[0])


WORKLOADS = """\
kind: Service
spec: {ports: []}
---
kind: CronJob
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - resources:
                limits:
                  cambricon.com/vmlu: "1"
                  cambricon.com/mlu.smlu.vcore: 200
                requests:
                  cambricon.com/vmlu: 1
---
---
kind: Deployment
metadata:
  annotations: {cambricon.com/use-mlutype: MLU370}
spec:
  template:
    spec:
      containers:
        - resources:
            requests: {cambricon.com/vmlu: 1}
"""


@pytest.mark.parametrize("content", [WORKLOADS, "\ufeff" + WORKLOADS.replace("\n", "\r\n")])
def test_templates_in_a_file_of_several_documents_are_found_by_line(tmp_path, content):
    path = tmp_path / "jobs.yaml"
    path.write_bytes(content.encode())
    found = [best_fit(document, [SHARING]) for document in read_documents(path)]
    assert [error.where.split(": ")[0] for each in found for error in each.errors] == [f"{path}:14", f"{path}:27"]
    assert [warning.where.split(": ")[0] for each in found for warning in each.warnings] == [f"{path}:21"]


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["spec", "containers", 1]), inner),
    max_leaves=4,
)


@settings(max_examples=60)
@given(JUNK, JUNK, JUNK)
def test_any_amount_is_an_error_or_a_share_and_nothing_crashes(amount, annotation, sibling):
    pod = annotated({USE: annotation}, {VMLU: 1, VCORE: amount})
    pod["spec"]["containers"].append(sibling)
    errors = [error for error in check(pod).errors if "vcore" in error.where]
    assert bool(errors) != (str(amount).isascii() and str(amount).isdigit() and 1 <= int(amount) <= 100)


def test_typed_names_depend_on_a_flag_unless_declared():
    pod = mlu_pod({"cambricon.com/mlu370.mim-2m.16gb": 1})
    mim = DEFAULT | {"mode": "mim"}
    (warning,) = check(pod, mim).warnings
    assert "ask for cambricon.com/mlu.mim-2m.16gb" in warning.remedy
    found = check(pod, mim | {"device_type": "mlu370"})
    assert (found.errors, found.warnings) == ([], [])
