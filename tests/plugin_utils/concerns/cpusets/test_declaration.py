import pytest

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in, options_for_node
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document

CONTEXT = Context("n1", {}.get, None, Document(None, "farfleet_cpusets").locate, (MODELS["A30"],) * 2)


def faults(*partitions):
    return [str(fault) for fault in faults_in("cpusets", {"partitions": list(partitions)}, CONTEXT)]


def test_a_good_declaration_reaches_the_node_without_its_policy():
    partitions = [{"name": "low-latency", "cpus": "8-11, 14"}, {"name": "t", "cores": 4, "near_gpu": 1}]
    assert options_for_node("cpusets", {"partitions": partitions, "allow": ["drain"]}, CONTEXT) == {
        "partitions": partitions
    }


@pytest.mark.parametrize("name", ["", "a b", "../x", "a.slice", "-a", "a\n", "a%i", "$(id)", "é", "x" * 49, 7])
def test_a_name_must_fit_a_unit_name(name):
    (fault,) = faults({"name": name, "cores": 1})
    assert fault.startswith("farfleet_cpusets.partitions[0].name: ") and "systemd unit's name" in fault


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cpus": 8}, "cpus: 8 is not text. Write a list of CPU numbers in quotes"),
        ({"cpus": " "}, "cpus: the list is empty"),
        ({"cpus": "8–15"}, "cpus: '8–15' is not a CPU number or range"),
        ({"cpus": "9-8"}, "runs backwards. Write 8-9."),
        ({"cpus": "0-99999999999"}, "past the limit of 8191"),
        ({"cpus": "1", "cores": 1}, "has both `cpus` and `cores`"),
        ({}, "has neither `cpus` nor `cores`"),
        ({"cores": 0}, "cores: 0 is less than the minimum"),
        ({"cores": 1, "near_gpu": 2}, "near_gpu: there is no GPU 2"),
        ({"cores": 1, "isolation": "Exclusive"}, "Did you mean exclusive?"),
    ],
)
def test_a_bad_partition_is_located(fields, message):
    (fault,) = faults({"name": "a", **fields})
    assert fault.startswith("farfleet_cpusets.partitions[0]") and message in fault


def test_partitions_share_neither_cpus_nor_a_slice():
    assert faults({"name": "a", "cpus": "0-4"}, {"name": "b", "cpus": "3-6", "isolation": "shared"}) == [
        "farfleet_cpusets.partitions[1].cpus: it overlaps partition a on CPUs 3-4. Give each CPU to one partition."
    ]
    (fault,) = faults({"name": "a-b", "cores": 1}, {"name": "a_b", "cores": 1})
    assert "would share farfleet_a_b.slice" in fault


def test_removing_everything_is_never_implied():
    assert "'partitions' is missing" in str(faults_in("cpusets", {}, CONTEXT)[0])
    options = {"state": "absent", "partitions": [{"name": "a", "cpus": "?"}]}
    assert options_for_node("cpusets", options, CONTEXT) == {"state": "absent", "partitions": [{"name": "a"}]}
