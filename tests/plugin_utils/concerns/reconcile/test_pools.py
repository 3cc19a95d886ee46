"""Which hosts form a pool, and the rules that they must keep."""

from pathlib import Path

from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.pools import PoolTerms, form_pools


def terms(host, plan=None, **declaration):
    return PoolTerms.of(host, {"workload": "work.yml", **declaration}, plan and Path(plan))


def faults(*hosts, groups=None, bystanders=()):
    plan_files = {}
    pools = form_pools(hosts, groups or {})
    return [(fault.host, fault.option) for pool in pools for fault in pool.faults(bystanders, plan_files)]


def test_a_host_that_names_no_group_is_a_pool_by_itself():
    pools = form_pools([terms("a", pool="night"), terms("b"), terms("night")], {"night": ["a", "c"]})
    assert [(pool.name, pool.hosts) for pool in pools] == [("night", ("a", "c")), ("b", ("b",)), ("night", ("night",))]


def test_only_the_devices_and_opt_ins_may_differ():
    assert not faults(terms("a", pool="p", devices=[0]), terms("b", pool="p", allow=["drain"]))
    assert faults(terms("a", pool="p"), terms("b", pool="p", mode="run")) == [("b", "mode")]


def test_every_host_of_the_group_must_take_part():
    assert faults(terms("a", pool="p"), groups={"p": ["a", "b"]}, bystanders={"b"}) == [("a", "pool")]
    assert not faults(terms("a", pool="p"), groups={"p": ["a", "b"]}, bystanders={"c"})


def test_a_plan_file_is_one_pools_whatever_it_is_called(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    plain, linked = tmp_path / "p.json", tmp_path / "link/p.json"
    assert faults(terms("a", plain), terms("b", linked)) == [("b", "plan")]
    assert not faults(terms("a", plain, pool="p"), terms("b", linked, pool="p"))
    assert not faults(terms("a", plain), terms("b", tmp_path / "q.json"))
