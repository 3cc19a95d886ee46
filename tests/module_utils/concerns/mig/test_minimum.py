"""The solver against brute force over a real H100's placements. The two share no code."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig import goals
from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.changes import after_steps, instance_steps
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import names
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import Gpu, Instance, MigDevice, Process
from tests.support.mig import H100, entry, make_node, mig

RECORDING = json.loads((Path(__file__).parents[3] / "fixtures/nvml-h100.json").read_text())
SLICES = {
    f"{profile['info']['name'].removeprefix('MIG ')}@{place['start']}": set(
        range(place["start"], place["start"] + place["size"])
    )
    for profile in RECORDING["profiles_by_enum"].values()
    for place in profile.get("placements", ())
}
BASIC = ("1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb")
PLAIN = (*BASIC, "1g.20gb")
EVERY = (*PLAIN, "1g.10gb+me")
EMPTY_GPU = Gpu(0, "GPU-0", "0000:1b:00.0", 0, 0, 0, H100, MODELS[H100], True, True, True)


def counts(layout):
    return Counter(name.partition("@")[0] for name in layout)


def fits(layout, name):
    return all(not SLICES[name] & SLICES[other] for other in layout) and counts([*layout, name])["1g.10gb+me"] <= 1


@cache
def layouts(profiles):
    found = [frozenset()]
    for name in (name for name in SLICES if name.partition("@")[0] in profiles):
        found += [layout | {name} for layout in found if fits(layout, name)]
    return found


@cache
def full_layouts(profiles):
    places = [name for name in SLICES if name.partition("@")[0] in profiles]
    return [layout for layout in layouts(profiles) if not any(fits(layout, name) for name in places)]


@cache
def by_counts():
    grouped = defaultdict(list)
    for layout in layouts(EVERY):
        grouped[frozenset(counts(layout).items())].append(layout)
    return grouped


def arrangements(wanted):
    return by_counts().get(frozenset((+Counter(wanted)).items()), [])


def gpu_with(layout, busy=()):
    instances = []
    for name in sorted(layout, key=lambda name: min(SLICES[name])):
        placement, size = names.parse_placement(EMPTY_GPU.model, name)
        device = MigDevice(placement.profile.name, 0, size, name, (Process(1, "job"),) if name in busy else ())
        instances.append(Instance(placement, placement.start, (device,)))
    return replace(EMPTY_GPU, instances=tuple(instances))


def outcome(gpu, goal):
    steps = instance_steps(gpu, goal.shapes_on(gpu), Policy())
    destroyed = {str(step.placement) for step in steps if step.action == "destroy_instance"}
    return destroyed, frozenset(str(instance.placement) for instance in after_steps([gpu], steps)[0].instances)


def test_the_card_has_the_known_number_of_full_layouts():
    assert (len(full_layouts(BASIC)), len(full_layouts(PLAIN))) == (19, 78)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["profiles", "placements"])
def test_each_pair_of_full_layouts_on_a_simulated_card(tmp_path, form):
    node, totals = make_node(tmp_path, []), Counter()
    for before, after in product(full_layouts(BASIC), repeat=2):
        node.set_layout(0, before)
        node.clear_calls()
        uuids = set(node.uuids(0).values())
        choices = arrangements(counts(after)) if form == "profiles" else [after]
        mig(node, entry(**{form: counts(after) if form == "profiles" else list(after)}))
        destroyed = sum(call.function == "nvmlGpuInstanceDestroy" for call in node.calls())
        assert frozenset(node.layout(0)) in choices
        assert destroyed == len(uuids - set(node.uuids(0).values())) == min(len(before - each) for each in choices)
        totals.update(pairs=1, destroyed=destroyed, by_clearing_the_card=len(before) * (before not in choices))
    print(form, dict(totals))


def test_each_pair_of_full_layouts_with_double_memory_in_the_solver():
    gpus = {layout: gpu_with(layout) for layout in full_layouts(PLAIN)}
    for wanted in {frozenset(counts(layout).items()) for layout in gpus}:
        goal, choices = goals.of_profiles(EMPTY_GPU.model, dict(wanted)), arrangements(dict(wanted))
        for before, gpu in gpus.items():
            destroyed, after = outcome(gpu, goal)
            assert after in choices
            assert len(destroyed) == min(len(before - each) for each in choices)


@given(st.data())
def test_busy_instances_are_spared_first_and_then_as_many_others_as_can_be(data):
    before, target = (data.draw(st.sampled_from(layouts(EVERY))) for _ in range(2))
    busy = {name for name in sorted(before) if data.draw(st.booleans())}
    destroyed, after = outcome(gpu_with(before, busy), goals.of_profiles(EMPTY_GPU.model, counts(target)))
    choices = arrangements(counts(target))
    assert after in choices
    assert (len(destroyed & busy), len(destroyed)) == min((len(busy - each), len(before - each)) for each in choices)


@given(st.dictionaries(st.sampled_from(EVERY), st.integers(0, 4), max_size=4))
def test_counts_are_accepted_exactly_when_some_arrangement_holds_them(wanted):
    if arrangements(wanted):
        assert outcome(EMPTY_GPU, goals.of_profiles(EMPTY_GPU.model, wanted))[1] in arrangements(wanted)
    else:
        with pytest.raises(InvalidInput, match="cannot fit"):
            goals.of_profiles(EMPTY_GPU.model, wanted)


@st.composite
def split_layouts(draw):
    devices = []
    for name in sorted(draw(st.sampled_from(full_layouts(BASIC)))):
        room = int(name[0])
        sizes = {1: [1], 2: [1, 2], 3: [1, 2, 3], 4: [1, 2, 4], 7: [1, 2, 3, 4, 7]}[room]
        for size in draw(st.lists(st.sampled_from(sizes), min_size=1, max_size=4)):
            if size <= room:
                room -= size
                devices.append(f"{size}c.{name}")
    return devices


@settings(max_examples=25)
@given(st.lists(st.tuples(split_layouts(), st.booleans()), min_size=2, max_size=4))
def test_any_series_of_split_layouts_converges_on_the_strict_simulator(tmp_path_factory, series):
    node = make_node(tmp_path_factory.getbasetemp(), [])
    for devices, is_exact in series:
        result = mig(node, entry(placements=devices) if is_exact else entry(profiles=counts(devices)))
        assert not result.get("failed"), result["msg"]
        assert Counter(device.name for device in node.devices(0)) == counts(map(names.shortest, devices))
