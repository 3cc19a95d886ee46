"""Whatever shape a site's file has, claims change their own keys alone and can be taken back."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.runtime.config_file import (
    JsonFile,
    TomlFile,
    merged,
    nested,
    without_empty_tables,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.runtime.ledger import Claim, Draft, Ledger, Purpose
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host

NO_HOST = Host(Path("/nonexistent"), read_only=True)

table_paths = st.lists(st.sampled_from(["a", "b", "c.d"]), max_size=3).map(tuple)
values = st.booleans() | st.integers(0, 9) | st.text(st.characters(codec="utf-8"), max_size=4)
sections = st.dictionaries(table_paths, st.dictionaries(st.sampled_from("xyz"), values, min_size=1), max_size=5)
claims = st.lists(
    st.builds(
        lambda path, name, value: Claim("/file", (*path, name), value, Purpose.RUNTIME),
        table_paths,
        st.sampled_from("xw"),
        values,
    )
    | table_paths.map(lambda path: Claim("/file", (*path, "nvidia"), {"k": 1, "options": {"k": 2}}, Purpose.RUNTIME)),
    min_size=1,
    max_size=4,
)


def as_toml(tables, newline):
    """Tables stay in the order drawn, so that children may precede their parents or lie apart."""
    lines = []
    for number, path in enumerate(sorted(tables, key=bool)):
        lines += [f"# note {number}", *[f"[{'.'.join(map(json.dumps, path))}]"] * bool(path)]
        lines += [TomlFile.holding("", {name: value}).text.strip("\n") for name, value in tables[path].items()]
    return TomlFile("/file", newline.join(lines))


def round_trip(file, wanted):
    claimed = Draft({"/file": file}, Ledger()).claiming(wanted)
    released = claimed.keeping_only((), NO_HOST)
    expected = merged([file.data, *(nested(claim.key, claim.value) for claim in wanted)])
    assert claimed.files["/file"].data == expected
    assert without_empty_tables(released.files["/file"].data) == file.data
    return claimed.files["/file"], released.files["/file"]


@settings(max_examples=100)
@given(sections, claims, st.sampled_from(["\n", "\r\n"]))
def test_toml_keeps_its_values_and_comments(tables, wanted, newline):
    for file in round_trip(as_toml(tables, newline), wanted):
        assert all(f"# note {number}" in file.text for number in range(len(tables)))


@settings(max_examples=50)
@given(sections, claims)
def test_json_keeps_its_values(tables, wanted):
    data = merged(nested(path, table) for path, table in tables.items())

    assert round_trip(JsonFile("/file", json.dumps(data)), wanted)[1].data == data


TABLE = Claim("/file", ("a", "b", "nvidia"), {"k": 1, "options": {"k": 2}}, Purpose.RUNTIME)
SWITCH = Claim("/file", ("a", "on"), True, Purpose.CDI)


@pytest.mark.parametrize("text", ["[a]\nb.runc.k = 0  # why\n", "a.x = 0\n", "[a]\nb = {runc = {k = 0}}\n"])
def test_dotted_keys_and_inline_tables_can_be_edited(text):
    claimed, _ = round_trip(TomlFile("/file", text), [TABLE, SWITCH])

    assert claimed.text.count("#") == text.count("#")


def test_a_comment_stays_above_its_table():
    text = "[a.b.runc]\nk = 0\n\n# About debug\n[debug]\nk = 0\n"
    later = "\n# About metrics\n[metrics]\nk = 0\n"
    claimed = Draft({"/file": TomlFile("/file", text)}, Ledger()).claiming([TABLE])
    extended = Draft({"/file": TomlFile("/file", claimed.files["/file"].text + later)}, claimed.ledger)

    assert claimed.files["/file"].text.startswith(text)
    assert extended.keeping_only((), NO_HOST).files["/file"].text == text + later
