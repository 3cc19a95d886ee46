import pytest
from rich.console import Console

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from farfleet.drawing.cards import SlicePicture, slice_bar
from tests.support.mig import H100, entry, make_node, mig, node_info


def rendered(picture, width):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(picture)
    return [line.rstrip() for line in capture.get().splitlines()]


def test_the_picture_is_legible_without_colour(tmp_path):
    node = make_node(tmp_path, ["2g.20gb@0", "1g.10gb@3", "3g.40gb@4:2c,1c"], ["4g.40gb@0:"], H100)
    node.occupy(0, "2g.20gb@0")
    node.set_mode(2, False, True)
    gpus = node_info(node)["gpus"]
    gpus[0]["owner"] = "workload:[red]x"
    assert rendered(SlicePicture(gpus, title="[bold]gpu-01"), 80 + 5) == [
        "[bold]gpu-01",
        "GPU 0 H100-80GB [ 2g.20gb* ]......[ 1g ][    3g.40gb: 2c+1c    ] workload:[red]x",
        "GPU 1 H100-80GB [    4g.40gb: empty    ]........................",
        "GPU 2 H100-80GB [              whole GPU, MIG off              ] MIG on pending",
    ]
    assert "[1g.10gb]" in rendered(SlicePicture(gpus), 120)[0]
    assert [line.strip() for line in rendered(SlicePicture(gpus), 72)][1] == "workload:[red]x"


@pytest.mark.parametrize("model", ["A30", H100, "RTX-PRO-6000"])
def test_every_bar_has_the_same_width_and_a_box_for_each_instance(tmp_path, model):
    node = make_node(tmp_path, model)
    for profile in MODELS[model].profiles:
        (gpu,) = mig(node, entry(profiles={profile.name: profile.max_count}), check=True)["gpus"]
        assert (len(slice_bar(gpu)), slice_bar(gpu).count("[")) == (48, profile.max_count)


def test_a_node_without_gpus():
    assert rendered(SlicePicture([]), 80) == ["no GPUs"]
