"""The check of the manual's output fails where it should."""

from types import SimpleNamespace

import pytest

from tests.support.transcripts import replay, shows

PAGE = """
<!-- save: notes/a -->
```yaml
one
```

<!-- do: add_a_line -->
<!-- fails -->
```console
$ cd notes
$ cat \\
    a
one
two
$ echo three; false
{last}
```
"""
SCENE = SimpleNamespace(prepare=lambda stage: None, add_a_line=lambda stage: stage.run("echo two >> notes/a"))


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("a\nb in 9 s\nc\n", True),
        ("...\nc\n", True),
        ("a\n...\nb in 1 s\n  ...\n", True),
        ("a\nc\n", False),
        ("a\n", False),
        ("...\nb\n...\n", False),
        ("...\nc\n...\na\n", False),
        ("", False),
    ],
)
def test_only_gaps_and_what_varies_may_differ(shown, is_true):
    assert shows(shown, "a\nb in 12 s \nc\n", [r"\d+ s"]) == is_true


@pytest.mark.parametrize(("last", "wrong"), [("three", []), ("four", ["$ echo three; false\nthree\n"])])
def test_a_page_is_replayed_in_order(tmp_path, last, wrong):
    assert replay(PAGE.format(last=last), SCENE, tmp_path) == wrong


def test_a_command_that_fails_unannounced_fails_the_page(tmp_path):
    with pytest.raises(AssertionError, match="exited with 1"):
        replay(PAGE.format(last="three").replace("<!-- fails -->", ""), SCENE, tmp_path)
