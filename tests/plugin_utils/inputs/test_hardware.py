import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.hardware import declared_hardware

H100 = "H100-80GB"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"gpus": [{"model": "H100-80G"}]}, "Did you mean H100-80GB?"),
        ({"gpus": [{"model": H100, "count": 2}], "uuids": ["GPU-1"]}, "the number of UUIDs is 1, and `gpus` has 2"),
        ([H100], "farfleet_hardware"),
    ],
)
def test_a_wrong_declaration_is_named(value, words):
    with pytest.raises(InvalidInput) as raised:
        declared_hardware(lambda _: value)
    assert words in str(raised.value) and raised.value.failure.blames_declaration
