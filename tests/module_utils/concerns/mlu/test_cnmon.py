from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mlu.cnmon import parse
from ansible_collections.farfleet.node.plugins.module_utils.concerns.mlu.model import MluCard
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Unsupported
from farfleet.simulator.programs.cnmon import table

PROCESSES = """
| Processes:                                          |
|  Card  MI  PID     Command Line    MLU Memory Usage |
|=====================================================|
|  3     /   77      sh -c a|b                 16 MiB |
"""
# The layouts of three driver generations, written out here apart from the stand-in.
WITH_MODE = """Mon Jan  5 09:00:00 2026
| CNMON v6.2.10                                              Driver v6.2.10 |
| Card  VF  Name       Firmware |           Bus-Id | Util        Ecc-Error |
| Fan   Temp      Pwr:Usage/Cap |     Memory-Usage | Mode     Compute-Mode |
|===============================+==================+=======================|
| 3     /   MLU590-M9    v1.0.3 |     0000:4C:00.0 | 3%                  0 |
| 1     45C          88 W/470 W | 16 MiB/81920 MiB | FULL          Default |
"""
WITH_SRIOV = (
    WITH_MODE.replace("Mode     Compute", "SR-IOV   Compute").replace("FULL", "N/A ").replace("6.2.10", "5.10.13")
)
WITHOUT_ADDRESS = """
| CNMON v4.20.11                                                           |
| Card  VF  Name       Firmware | Inited    Driver | Util        Ecc-Error |
| Fan   Temp      Pwr:Usage/Cap |     Memory-Usage |         vMemory-Usage |
|===============================+==================+=======================|
| 3     /   MLU590-M9    v1.0.3 | On      v4.20.11 | 0%                N/A |
| 0%    45C          88 W/470 W | 0 MiB/ 81920 MiB |   10240 MiB/65536 MiB |
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "driver", "address", "mode"),
    [
        (WITH_MODE, (6, 2, 10), "0000:4c:00.0", "full"),
        (WITH_SRIOV, (5, 10, 13), "0000:4c:00.0", None),
        (WITHOUT_ADDRESS, (4, 20, 11), None, None),
    ],
)
def test_each_layout(text, driver, address, mode, ending):
    inventory = parse((text + PROCESSES).replace("\n", ending))
    assert inventory.driver == driver
    assert inventory.cards == (MluCard(3, "MLU590-M9", 81920, address, mode, ("pid 77 (sh)",)),)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "cndev init failed",
        WITH_MODE,
        WITH_MODE.replace("FULL", "HALF") + PROCESSES,
        WITH_MODE.replace("81920 MiB", "80 GiB") + PROCESSES,
        WITH_MODE.replace("| 3%  ", "| 3% |") + PROCESSES,
        WITH_MODE + PROCESSES.replace("77", "??"),
    ],
)
def test_anything_else_is_not_understood(text):
    with pytest.raises(Unsupported, match=r"cnmon: its output is not understood.*Run `cnmon`"):
        parse(text)


CARDS = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["MLU370-X8", "MLU370-S4", "MLU590-M9D"]),
        "address": st.integers(0, 255).map("0000:{:02x}:00.0".format),
        "memory_mib": st.integers(1, 200_000),
        "mode": st.sampled_from(["FULL", "SMLU", "MIM"]),
        "processes": st.lists(st.tuples(st.integers(1, 2**22), st.just("job 1 2")), max_size=2),
    }
)


@settings(max_examples=40)
@given(st.lists(CARDS, max_size=12), st.floats(0, 1))
def test_a_table_is_read_whole_or_not_at_all(cards, share):
    text = table({"driver": "5.10.31", "cards": cards})
    read = parse(text).cards
    assert [
        (card.model, card.pci_address, card.memory_mib, card.mode.upper(), len(card.processes)) for card in read
    ] == [(card["model"], card["address"], card["memory_mib"], card["mode"], len(card["processes"])) for card in cards]
    with suppress(Unsupported):
        assert len(parse(text[: int(len(text) * share)]).cards) == len(cards)
