import pytest

from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import schemas
from tests.support.fleet import CHECKOUT

NAMES = sorted(path.stem for path in CHECKOUT.glob("schemas/*.json"))


def rules_in(value):
    """Yield every rule that can reject a value. A condition rejects none."""
    if isinstance(value, dict):
        yield value
        value = [each for key, each in value.items() if key not in ("if", "not")]
    for each in value if isinstance(value, list) else ():
        yield from rules_in(each)


@pytest.mark.parametrize(
    ("name", "data", "told"),
    [
        ("scheduler", {}, "'name' is missing. Add `name` there, with one of: kubernetes, slurm"),
        ("mlu", {}, "'mode' is missing. Add `mode` there, with its value."),
        ("mig", {"persist": "often"}, "'often' is not true or false. Write true or false, without quotes."),
        ("mig", {"gpus": 3}, "3 is not a list. Write the items in brackets, as in [a, b]."),
        ("mig", {"busy_timeout": -1}, "-1 is less than the minimum of 0. Give 0 or more."),
    ],
)
def test_a_fault_says_what_to_write(name, data, told):
    (fault,) = schemas.faults(name, data, lambda place: "")

    assert str(fault).startswith(told)


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_that_no_general_remedy_can_explain_has_its_own(name):
    opaque = (rule for rule in rules_in(schemas.load(name)) if rule.keys() & {"pattern", "not", "oneOf"})

    assert [rule for rule in opaque if "x-remedy" not in rule] == []
