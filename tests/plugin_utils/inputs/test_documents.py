import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs import documents
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import read_document

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def read(tmp_path, content, name="file.yml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_document(tmp_path / name)


def test_yamls_surprises_stay_text(tmp_path):
    data = read(tmp_path, "[on, no, 007, 0x20B010DE, 1:30, 2026-01-01, 1e3, 4, true]").data
    assert data == ["on", "no", "007", "0x20B010DE", "1:30", "2026-01-01", 1000.0, 4, True]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    document = read(tmp_path, "\ufeffa:\r\n\r\n  - {b: 1}\r\n")
    assert document.data == {"a": [{"b": 1}]}
    assert document.locate(["a", 0, "b"]).endswith("file.yml:3: a[0].b")


def test_a_merged_key_may_be_overridden(tmp_path):
    assert read(tmp_path, "a: &a {x: 1, y: 1}\nb: {<<: *a, x: 2}").data["b"] == {"x": 2, "y": 1}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a: 1\nb: 2\na: 3", "file.yml", r"file\.yml:3: the key 'a' is repeated"),
        ('{"a": 1, "a": 2}', "file.json", "the key 'a' is repeated"),
        ("a: 1\n---\na: 2", "file.yml", r"file\.yml:3: a second YAML document"),
        (BOMB, "file.yml", "exceeds the limit"),
        ("&a [*a]", "file.yml", "exceeds the limit"),
        ("[" * 60 + "]" * 60, "file.yml", "exceeds the limit"),
        ("a: 1\nb: é".encode("latin-1"), "file.yml", r"file\.yml:2: is not UTF-8"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 3000}]", "file.yml", r"file\.yml:2: .* 128 MiB of text"),
        (f"a: &a [{'x' * 10**6}]\nb: [{'*a,' * 3000}]", "file.yml", "128 MiB of text"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(600)), "file.yml", "50 levels"),
        ("[" * 600 + "]" * 600, "file.json", "50 levels"),
        ('{"a":' * 100_000, "file.json", "50 levels"),
        ("[" + "9" * 5000 + "]", "file.json", "too many digits"),
        ('{"a":\n"\\ud800"}', "file.json", r"file\.json:2: .* half of a character"),
        ('a: "\\ud800"', "file.yml", r"file\.yml:1: .*invalid Unicode"),
        ("a: 1\nb: \ufffe", "file.yml", r"file\.yml:2: "),
        ("a: !!bool x", "file.yml", "as a `bool`"),
        ("a:\n\tb: 1", "file.yml", r"file\.yml:2: a tab is used as indentation"),
        ("a:\n  b: 1\n  \tc: 1", "file.yml", r"file\.yml:3: a tab is used as indentation"),
        ("a:\n\xa0\xa0b: 1", "file.yml", r"file\.yml:2: a no-break"),
        ("a:\n  - b: 1\n  \xa0\xa0c: 1", "file.yml", r"file\.yml:3: a no-break"),
        ("a:\n\xa0\xa0- b: 1", "file.yml", r"file\.yml:2: a no-break"),
        ("a: 1\nb:\xa02\nc: 3", "file.yml", r"file\.yml:2: a no-break"),
        ('{\n\xa0"a": 1}', "file.json", r"file\.json:2: .*no-break"),
        ('{\n"a": 1,\n"a": 2}', "file.json", r"file\.json:3: the key 'a' is repeated"),
        ('{"a": 1 // one\n}', "file.json", "does not allow comments"),
        ('{"a": 1,\n}', "file.json", "a comma after the last item"),
        ("a: 1\n<<<<<<< HEAD\nb: 2", "file.yml", r"file\.yml:2: .*Git conflict"),
        ("```yaml\na: 1\n```", "file.yml", "Markdown code fence"),
        ("- {name: a-{k}}", "file.yml", "Put text that has braces in quotes"),
        (b"PK\x03\x04\xff", "file.xlsx", "is a spreadsheet"),
        ("a: !!python/name:os.system", "file.yml", r"file\.yml:1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_place(tmp_path, content, name, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, content, name)


def test_escapes_that_are_whole_are_read(tmp_path):
    assert read(tmp_path, r'["\ud83d\ude00", "\\ud800"]', "file.json").data == ["\U0001f600", r"\ud800"]


def test_an_anchor_that_merges_may_lie_deeper_than_its_use(tmp_path):
    text = "a: &a {x: 1}\nb: {c: {d: &d {<<: *a, x: 2}}}\ne: {<<: *d}"
    assert read(tmp_path, text).data["e"] == {"x": 2}


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "big.yml").open("wb") as file:
        file.truncate(documents.MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match="over the limit"):
        read_document(tmp_path / "big.yml")
