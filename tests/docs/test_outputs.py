"""The output that the manual shows is what its commands print. `tests/support/transcripts.py` says how to write one."""

from importlib import import_module

import pytest

from tests.support.fleet import CHECKOUT
from tests.support.transcripts import replay

PAGES = [
    page for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))] if "```console" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_real_output(page, tmp_path):
    scene = import_module(f"tests.docs.scenes.{page.stem.lower().replace('-', '_')}")
    if wrong := replay(page.read_text(), scene, tmp_path):
        pytest.fail("\n".join([f"{page.name} shows other output than this:", *wrong]), pytrace=False)
