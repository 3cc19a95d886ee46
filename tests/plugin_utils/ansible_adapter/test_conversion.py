"""Options are converted as in any Ansible module."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS
from ansible_collections.farfleet.node.plugins.plugin_utils.ansible_adapter.conversion import (
    converted,
    converted_variable,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas

SLICES = {"devices": [0], "profiles": {"1g.10gb": 7}}


@pytest.mark.parametrize(
    ("schema", "written", "read"),
    [
        ("mig", {"persist": "yes"}, {"persist": True}),
        ("mig", {"persist": "Off"}, {"persist": False}),
        ("mig", {"persist": 0}, {"persist": False}),
        ("mig", {"lock_timeout": "5", "busy_timeout": "0.5"}, {"lock_timeout": 5, "busy_timeout": 0.5}),
        ("mig", {"allow": "reboot"}, {"allow": ["reboot"]}),
        ("mig", {"allow": "reboot, drain"}, {"allow": ["reboot", "drain"]}),
        ("mig", {"gpus": {"devices": 0, "profiles": {"1g.10gb": "7"}}}, {"gpus": [SLICES]}),
        ("mig", {"gpus": '{"devices": [0], "profiles": {"1g.10gb": 7}}'}, {"gpus": [SLICES]}),
        ("mig", {"gpus": '[{"devices": [0], "profiles": {"1g.10gb": 7}}]'}, {"gpus": [SLICES]}),
        ("mig", {"gpus": [{"devices": "0,1", "enabled": "no"}]}, {"gpus": [{"devices": ["0", "1"], "enabled": False}]}),
        ("mig", {"gpus": [{"devices": "all"}]}, {"gpus": [{"devices": "all"}]}),
        ("mig", {"mig_parted": "file=a.yaml config=b"}, {"mig_parted": {"file": "a.yaml", "config": "b"}}),
        ("scheduler", {"name": "slurm", "max_unavailable": "2"}, {"name": "slurm", "max_unavailable": 2}),
        ("scheduler", {"name": "slurm", "max_unavailable": "25%"}, {"name": "slurm", "max_unavailable": "25%"}),
        ("scheduler", {"name": "kubernetes", "restart_pods": "a=b"}, {"name": "kubernetes", "restart_pods": ["a=b"]}),
        ("reconcile", {"workload": "w.yml", "devices": "all"}, {"workload": "w.yml", "devices": "all"}),
        ("reconcile", {"workload": "w.yml", "partition": "batch"}, {"workload": "w.yml", "partition": "batch"}),
        ("batch", {"name": 2024, "tasks": "a", "charts": "true"}, {"name": "2024", "tasks": ["a"], "charts": True}),
    ],
)
def test_what_is_converted(schema, written, read):
    assert converted(schema, written) == read
    assert not schemas.faults(schema, converted(schema, written), str)


@pytest.mark.parametrize(
    ("schema", "written", "option"),
    [
        ("mig", {"persist": "perhaps"}, "persist"),
        ("mig", {"lock_timeout": "soon"}, "lock_timeout"),
        ("mig", {"lock_timeout": True}, "lock_timeout"),
        ("mig", {"gpus": [{"devices": "all", "profiles": {"1g.10gb": "1.5"}}]}, "gpus"),
        ("cpusets", {"partitions": [{"name": "a", "cpus": 8}]}, "partitions"),
        ("labels", {"labels": {"example.com/version": 1.10}}, "labels"),
        ("scheduler", {"name": "kubernetes", "restart_pods": "a=b,c=d"}, "restart_pods"),
        ("scheduler", {"name": "other", "drain_command": "drain --all", "resume_command": ["a"]}, "drain_command"),
    ],
)
def test_what_has_no_one_meaning_is_left_for_the_schema_to_name(schema, written, option):
    assert converted(schema, written) == written
    assert {fault.where for fault in schemas.faults(schema, written, lambda place: place[0])} == {option}


@pytest.mark.parametrize("concern", CONCERNS)
def test_a_value_that_an_option_takes_is_never_changed(concern):
    samples = ["all", "5", "yes", "25%", "a,b", "1.2.3", 5, 0.5, True, False, [], [0, "1"], ["a,b"], {}, {"a": "5"}]
    taken = [
        {option: value}
        for option in schemas.load(concern)["properties"]
        for value in samples
        if not any(fault.where == option for fault in schemas.faults(concern, {option: value}, lambda at: at and at[0]))
    ]
    assert taken and repr([converted(concern, options) for options in taken]) == repr(taken)


def test_a_manifest_and_other_peoples_variables_are_left_as_written():
    inline = {"workload": {"version": 1, "tasks": [{"name": "5", "command": "a, b", "env": {"A": "yes"}}]}}
    assert converted_variable("farfleet_reconcile", inline) == inline
    assert converted_variable("mig", {"persist": "yes"}) == {"persist": "yes"}
    assert converted_variable("farfleet_allow", "drain") == ["drain"]
    assert converted_variable("farfleet_allow", None) is None


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.floats()
    | st.sampled_from(["yes", "5", "a,b", "", "{", "[", "inf", "all"])
)
KEYS = st.sampled_from(["devices", "profiles", "name", "cpus", "key", "1g.10gb"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2))


@given(st.sampled_from(sorted(CONCERNS)), st.data())
def test_it_never_raises_and_a_second_conversion_changes_nothing(concern, data):
    options = data.draw(st.dictionaries(st.sampled_from(sorted(schemas.load(concern)["properties"])), VALUES))
    once = converted(concern, options)
    assert repr(converted(concern, once)) == repr(once)
