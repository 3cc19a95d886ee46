import pytest

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS
from farfleet.drawing.cards import coloured_bar, slice_bar
from tests.support.mig import H100, entry, make_node, mig, node_info


def test_the_picture_is_legible_without_colour(tmp_path):
    node = make_node(tmp_path, ["2g.20gb@0", "1g.10gb@3", "3g.40gb@4:2c,1c"], ["4g.40gb@0:"], H100)
    node.occupy(0, "2g.20gb@0")
    gpus = node_info(node)["gpus"]
    assert list(map(slice_bar, gpus)) == [
        "[ 2g.20gb* ]......[ 1g ][    3g.40gb: 2c+1c    ]",
        "[    4g.40gb: empty    ]........................",
        "[              whole GPU, MIG off              ]",
    ]
    uses = {"2g.20gb@0": "[red]", "1g.10gb@3": "chat"}
    assert coloured_bar(gpus[0], 48, uses).plain.startswith("[[red] 2g* ]......[chat]")


@pytest.mark.parametrize("model", ["A30", H100, "RTX-PRO-6000"])
def test_every_bar_has_the_same_width_and_a_box_for_each_instance(tmp_path, model):
    node = make_node(tmp_path, model)
    for profile in MODELS[model].profiles:
        (gpu,) = mig(node, entry(profiles={profile.name: profile.max_count}), check=True)["gpus"]
        assert (len(slice_bar(gpu)), slice_bar(gpu).count("[")) == (48, profile.max_count)
