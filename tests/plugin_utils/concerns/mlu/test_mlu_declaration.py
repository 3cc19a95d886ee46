import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.declarations import faults_in
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import compatibility, groups
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import declaration as mlu
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu.options import MluOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import Context
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
from tests.support.mlu import ABSENT, DEFAULT, SHARING


def faults(options):
    context = Context("host", lambda name: None, None, Document(None, "farfleet_mlu").locate)
    return "\n".join(map(str, faults_in("mlu", options, context)))


def hami(version, **more):
    return SHARING | {"scheduler": {"name": "hami", "version": version}, **more}


@pytest.mark.parametrize(
    "options",
    [
        SHARING,
        ABSENT,
        hami("v2.6.1", plugin_version="v2.0.11", memory_unit_mib=256),
        SHARING | {"mode": "default"},
        *(DEFAULT | {"mode": mode} for mode in ("env-share", "mim", "topology-aware")),
        *({"mode": mode, "plugin_version": "1.3.6"} for mode in ("sriov", "mlu-share")),
    ],
)
def test_sound_declarations_have_no_fault_or_warning(options):
    assert (faults(options), list(mlu.warnings(options))) == ("", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            DEFAULT | {"mode": "sriov"},
            "was removed in 2.0.11; it has default, dynamic-smlu, env-share, mim, topology-aware.",
        ),
        (hami("2.7.0", plugin_version="1.3.6"), "it has default, env-share, topology-aware, sriov, mlu-share."),
        (hami("2.7.0", plugin_version="2.0.9"), "no mode dynamic-smlu, which needs 2.0.10"),
        (DEFAULT | {"mode": "Dynamic-SMLU"}, "Did you mean dynamic-smlu?"),
        (DEFAULT | {"mode": "dynamic-smlu"}, "farfleet_mlu.mode: dynamic-smlu needs a scheduler extender"),
        (hami("2.7.0", memory_unit_mib=0), "as 256 MiB, and the plugin would count it as 1% of a card's memory"),
        (hami("2.3.9", memory_unit_mib=256), "make it 0"),
        (hami("2.7.1"), "farfleet_mlu.scheduler.version: HAMi from 2.7.1 marks pods with CAMBRICON_DSMLU_ASSIGNED"),
        (hami("2.10.0"), "CAMBRICON_DSMLU_ASSIGHED"),
        (hami(2.7), "all three numbers"),
        (SHARING | {"scheduler": {"name": "hami"}}, "'version' is missing"),
        ({"mode": "default"}, "'plugin_version' is missing"),
        ({}, "'mode' is missing"),
        (DEFAULT | {"pool": "../up"}, "lower-case letters"),
        (DEFAULT | {"kubeconfig": "token: hunter2\n"}, "not its contents"),
    ],
)
def test_faults_say_what_is_wrong(options, message):
    assert message in faults(options)
    assert "hunter2" not in faults(options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "smlu", "plugin_version": "2.0.10"}, "source of plugin 2.0.10 is not public"),
        (DEFAULT | {"plugin_version": "2.1.0"}, "assumes that its modes are 2.0.23's"),
        (hami("2.8.0", plugin_version="2.0.23-patched"), "reads the new spelling"),
        (SHARING | {"scheduler": {"name": "other"}, "memory_unit_mib": 512}, "one vmemory as 512 MiB"),
        (DEFAULT | {"virtualization_num": 4}, "no effect in mode default"),
    ],
)
def test_doubts_are_warnings(options, message):
    assert not faults(options)
    assert message in " ".join(mlu.warnings(options))


@pytest.mark.parametrize(
    ("options", "count", "family", "memory"),
    [
        (SHARING, "vmlu", "mlu", 20),
        (hami("2.7.0", device_type="mlu370"), "vmlu", "mlu370", 20),
        (hami("2.3.9"), "mlunum", "mlu", 25),
    ],
)
def test_hami_values_and_the_sample_pod_use_the_plugins_names(options, count, family, memory):
    guidance = compatibility.guidance(MluOptions.parse(options))
    names = [f"cambricon.com/{name}" for name in (count, f"{family}.smlu.vmemory", f"{family}.smlu.vcore")]
    assert [guidance["hami_values"][f"mluResource{part}"] for part in ("Name", "Mem", "Cores")] == names
    limits = guidance["sample_pod"]["spec"]["containers"][0]["resources"]["limits"]
    assert limits == dict(zip(names, (1, memory, 25), strict=True))


def assign(**hosts):
    return groups.assign(groups.PluginHost(host, {"nodes": [host], **options}) for host, options in hosts.items())


def test_modes_become_pools_only_where_they_differ_in_one_cluster():
    plugin_hosts = assign(
        a=DEFAULT, b=SHARING, c=SHARING | {"pool": "canary"}, d=SHARING | {"context": "edge"}, e=ABSENT
    )
    assert [each.declared.pool for each in plugin_hosts.values()] == [
        "default",
        "dynamic-smlu",
        "canary",
        "default",
        "default",
    ]
    assert groups.conflicts(plugin_hosts) == {}


def test_hosts_of_a_pool_must_agree_and_a_node_has_one_pool():
    plugin_hosts = assign(a=DEFAULT | {"pool": "x"}, b=SHARING | {"pool": "x"}, c=DEFAULT | {"nodes": ["a"]})
    found = groups.conflicts(plugin_hosts)
    assert "with a, whose mode is default and not dynamic-smlu" in str(found["b"])
    assert "a puts the node a in another pool" in str(found["c"])
