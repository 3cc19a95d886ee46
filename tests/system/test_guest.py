"""Everything that needs the QEMU guest, on one guest: the molecule scenario, then the tests in guest/.

Those take the `guest` fixture, and leave the guest as they found it. FARFLEET_GUEST names one that is already running.
"""

import os
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.guest import Guest
from tests.support.molecule import run_scenario


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    if folder := os.environ.get("FARFLEET_GUEST"):
        yield Guest(Path(folder))
        return
    own = Guest(tmp_path_factory.mktemp("guest"))
    try:
        own.start()
        yield own
    finally:
        own.stop()


def test_the_molecule_scenario(guest, tmp_path):
    run_scenario("guest", tmp_path, FARFLEET_GUEST=str(guest.folder))


pytest.register_assert_rewrite("tests.system.guest")
for part in sorted(Path(__file__).with_name("guest").glob("*.py")):
    contents = vars(import_module(f"tests.system.guest.{part.stem}"))
    globals().update({name: value for name, value in contents.items() if not name.startswith("_")})
