import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.cpusets.allocation import (
    DeclaredPartition,
    allocate,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu import cpulist
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu.partitions import Isolation
from ansible_collections.farfleet.node.plugins.module_utils.hardware.cpu.topology import (
    Core,
    Topology,
    cpus_of,
    read_topology,
    take_cores,
)

CORES = tuple(Core(frozenset({number, number + 12}), number // 4, number // 4) for number in range(12))
TOPOLOGY = Topology(CORES, frozenset({0, 1, 2}))
NODE_CPUS = [cpus_of(core for core in CORES if core.node == node) for node in range(3)]

wishes = st.dictionaries(st.sampled_from("abcde"), st.tuples(st.integers(1, 5), st.sampled_from([None, 0, 1, 2])))


def place(wished, previous=None):
    requests = [
        DeclaredPartition(name, Isolation.SHARED, cores=count, near_gpu=node) for name, (count, node) in wished.items()
    ]
    near = {name: NODE_CPUS[node] for name, (_, node) in wished.items() if node is not None}
    return {partition.name: partition.cpus for partition in allocate(requests, TOPOLOGY, near, previous or {})}


def fits(wished):
    near = [sum(count for count, node in wished.values() if node == each) for each in range(3)]
    return max(near) <= 4 and sum(count for count, _ in wished.values()) <= 12


@given(wishes)
def test_whatever_fits_gets_whole_local_cores_of_its_own_in_any_order(wished):
    if not fits(wished):
        with pytest.raises(InvalidInput, match="whole cores"):
            place(wished)
        return
    placed = place(wished)
    assert sum(map(len, placed.values())) == len(cpulist.union(placed.values()))
    for name, (count, node) in wished.items():
        assert len(placed[name]) == 2 * count and {(cpu + 12) % 24 for cpu in placed[name]} == placed[name]
        assert node is None or placed[name] <= NODE_CPUS[node]
    assert place(dict(reversed(wished.items()))) == placed


@given(wishes.filter(fits), st.data())
def test_cores_stay_when_partitions_go_come_or_change_size(wished, data):
    before = place(wished)
    kept = {name: (data.draw(st.integers(1, count)), node) for name, (count, node) in wished.items() if name != "a"}
    grown = {**kept, "z": (1, None)}
    after = place(grown if fits(grown) else kept, before)
    assert all(after[name] <= before[name] for name in kept)
    assert all(place(kept, after)[name] == after[name] for name in kept)


def test_a_partition_keeps_to_one_numa_node_also_as_it_grows():
    placed = place({"a": (2, None), "b": (3, None), "c": (3, None)})
    assert all(any(cpus <= node for node in NODE_CPUS) for cpus in placed.values())
    assert 0 not in cpulist.union(placed.values())
    assert place({"a": (4, None)}, {"a": frozenset({5, 17})})["a"] == NODE_CPUS[1]


def test_take_cores_goes_further_away_only_when_it_must():
    assert [min(core.cpus) for core in take_cores(CORES, 5, NODE_CPUS[0])] == [3, 2, 1, 0, 11]
    assert len(take_cores(CORES[:2], 5)) == 2


def test_cpus_without_local_memory_use_all_of_it():
    topology = Topology(CORES, frozenset({0, 2}))
    assert (topology.memory_for(NODE_CPUS[2]), topology.memory_for(NODE_CPUS[1])) == ({2}, {0, 2})


def test_topology_has_only_online_threads_and_needs_neither_numa_nor_new_file_names(tmp_path):
    host = Host(tmp_path, read_only=False)
    assert read_topology(host).cores == ()
    host.write("/sys/devices/system/cpu/online", "0-2\n")
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3"]):
        host.write(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    assert read_topology(host) == Topology((Core(frozenset({0, 1}), 0, 0), Core(frozenset({2}), 0, 0)), frozenset({0}))


@given(st.frozensets(st.integers(0, 40)))
def test_lists_survive_being_written_and_read(cpus):
    assert cpulist.parse(cpulist.render(cpus)) == cpulist.parse(cpulist.render(cpus).replace(",", " ")) == cpus
