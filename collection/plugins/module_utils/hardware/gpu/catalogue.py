"""Known GPU models, for planning offline and for drivers that list no profiles while MIG is off."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from .model import Gpu, GpuModel, Profile

NVIDIA_VENDOR_ID = 0x10DE


class _ProfileRow(NamedTuple):
    compute_slices: int
    # Which of a model's memory sizes the profile has, smallest first.
    tier: int
    suffix: str
    enum: int
    id: int
    memory_slices: int
    starts: tuple[int, ...]
    max_count: int


_SEVEN_BY_EIGHT = (
    _ProfileRow(1, 0, "", 0, 19, 1, (0, 1, 2, 3, 4, 5, 6), 7),
    _ProfileRow(2, 1, "", 1, 14, 2, (0, 2, 4), 3),
    _ProfileRow(3, 2, "", 2, 9, 4, (0, 4), 2),
    _ProfileRow(4, 2, "", 3, 5, 4, (0,), 1),
    _ProfileRow(7, 3, "", 4, 0, 8, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 20, 1, (0, 1, 2, 3, 4, 5, 6), 1),
    _ProfileRow(1, 1, "", 9, 15, 2, (0, 2, 4, 6), 4),
)
_FOUR_BY_FOUR = (
    _ProfileRow(1, 0, "", 0, 14, 1, (0, 1, 2, 3), 4),
    _ProfileRow(2, 1, "", 1, 5, 2, (0, 2), 2),
    _ProfileRow(4, 2, "", 3, 0, 4, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 21, 1, (0, 1, 2, 3), 1),
    _ProfileRow(2, 1, "+me", 8, 6, 2, (0, 2), 1),
)
_FOUR_BY_TWELVE = (
    _ProfileRow(1, 0, "", 0, 14, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "", 1, 5, 6, (0, 6), 2),
    _ProfileRow(4, 2, "", 3, 0, 12, (0,), 1),
    _ProfileRow(1, 0, "+me", 7, 21, 3, (0, 3, 6, 9), 1),
    _ProfileRow(1, 0, "+gfx", 10, 47, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "+gfx", 11, 35, 6, (0, 6), 2),
    _ProfileRow(4, 2, "+gfx", 12, 32, 12, (0,), 1),
    _ProfileRow(1, 0, "-me", 13, 67, 3, (0, 3, 6, 9), 4),
    _ProfileRow(2, 1, "-me", 14, 66, 6, (0, 6), 2),
    _ProfileRow(1, 0, "+me.all", 15, 65, 3, (0, 3, 6, 9), 1),
    _ProfileRow(2, 1, "+me.all", 16, 64, 6, (0, 6), 1),
)
# NVIDIA's guide gives these cards' profiles and counts. Their ids and starts are assumed.
_TWO_HALVES = (
    _ProfileRow(1, 0, "", 0, 14, 1, (0, 1), 2),
    _ProfileRow(2, 1, "", 1, 0, 2, (0,), 1),
    _ProfileRow(1, 0, "+gfx", 10, 47, 1, (0, 1), 2),
    _ProfileRow(2, 1, "+gfx", 11, 32, 2, (0,), 1),
    _ProfileRow(1, 0, "-me", 13, 67, 1, (0, 1), 2),
    _ProfileRow(1, 0, "+me.all", 15, 65, 1, (0, 1), 1),
)
_TWO_HALVES_WITH_ME = (*_TWO_HALVES, _ProfileRow(1, 0, "+me", 7, 21, 1, (0, 1), 1))


@dataclass(frozen=True)
class _Geometry:
    rows: tuple[_ProfileRow, ...]
    named_gb: tuple[int, ...]
    # For each size, the least in any real listing: it varies with the board and the driver.
    memory_mib: tuple[int, ...]
    # The figures in the names that other boards and drivers use.
    also_named_gb: tuple[tuple[int, ...], ...] = ()

    def profiles(self, named_gb: tuple[int, ...]) -> tuple[Profile, ...]:
        return tuple(
            Profile(
                name=f"{row.compute_slices}g.{named_gb[row.tier]}gb{row.suffix}",
                enum=row.enum,
                id=row.id,
                compute_slices=row.compute_slices,
                memory_slices=row.memory_slices,
                starts=row.starts,
                max_count=row.max_count,
                memory_mib=self.memory_mib[row.tier],
            )
            for row in self.rows
        )


def _unlisted(rows: tuple[_ProfileRow, ...], *named_gb: int) -> _Geometry:
    """For a card with no public listing. Each size gets a smaller share of the memory than on any listed card."""
    shares = (0.105, 0.225, 0.48, 0.96) if rows is _SEVEN_BY_EIGHT else (0.47, 0.96)
    return _Geometry(rows, named_gb, tuple(int(share * named_gb[-1] * 16) * 64 for share in shares))


_A30 = _Geometry(_FOUR_BY_FOUR, (6, 12, 24), (5952, 11968, 24000))
_A100_40 = _Geometry(_SEVEN_BY_EIGHT, (5, 10, 20, 40), (4864, 9856, 19968, 40192))
_A100_80 = _Geometry(_SEVEN_BY_EIGHT, (10, 20, 40, 80), (9728, 19968, 40192, 80384))
_H100_94 = _Geometry(_SEVEN_BY_EIGHT, (12, 24, 47, 94), (11008, 22144, 47488, 95360))
_H100_96 = _Geometry(_SEVEN_BY_EIGHT, (12, 24, 48, 96), (11008, 22144, 47488, 95232))
_H200 = _Geometry(_SEVEN_BY_EIGHT, (18, 35, 71, 141), (16384, 33024, 71168, 143104), ((16, 33, 70, 140),))
_RTX_PRO_6000 = _Geometry(_FOUR_BY_TWELVE, (24, 48, 96), (23680, 47360, 94720), ((24, 47, 95),))
# Where a listing has only the smaller sizes, the larger ones are multiples of them.
_GEOMETRIES = {
    "A30": _A30,
    "A30X": _A30,
    "A100-40GB": _A100_40,
    "A800-SXM4-40GB": _A100_40,
    "A100-64GB": _unlisted(_SEVEN_BY_EIGHT, 8, 16, 32, 64),
    "A100-80GB": _A100_80,
    "A100X": _A100_80,
    "AX800": _A100_80,
    "PG506-96GB": _unlisted(_SEVEN_BY_EIGHT, 12, 24, 48, 96),
    "H100-80GB": _Geometry(_SEVEN_BY_EIGHT, (10, 20, 40, 80), (9856, 19968, 40192, 80384)),
    "H100-94GB": _H100_94,
    "H100-96GB": _H100_96,
    "H20-NVL16": _H100_96,
    "H20-141GB": _H200,
    "H200": _H200,
    "GH200": _Geometry(_SEVEN_BY_EIGHT, (18, 36, 72, 144), (17920, 36096, 72192, 144384)),
    "B200": _Geometry(_SEVEN_BY_EIGHT, (23, 45, 90, 180), (20992, 45312, 90624, 181248)),
    "GB200": _Geometry(
        _SEVEN_BY_EIGHT, (23, 47, 93, 186), (20480, 46592, 93184, 186368), ((24, 47, 95, 189), (22, 46, 91, 182))
    ),
    "B300": _unlisted(_SEVEN_BY_EIGHT, 34, 67, 135, 269),
    "GB300": _unlisted(_SEVEN_BY_EIGHT, 35, 70, 139, 278),
    "GB300-252GB": _unlisted(_SEVEN_BY_EIGHT, 31, 63, 126, 251),
    "RTX-PRO-6000": _RTX_PRO_6000,
    "RTX-PRO-6000-WS": _RTX_PRO_6000,
    "RTX-PRO-6000-MAX-Q": _RTX_PRO_6000,
    "RTX-6000D": _unlisted(_TWO_HALVES, 42, 84),
    "RTX-PRO-5000": _unlisted(_TWO_HALVES_WITH_ME, 24, 48),
    "RTX-PRO-5000-72GB": _unlisted(_TWO_HALVES_WITH_ME, 36, 72),
    "RTX-PRO-4500": _unlisted(_TWO_HALVES, 16, 32),
    "RTX-PRO-4500-SERVER": _unlisted(_TWO_HALVES, 16, 32),
}


class _Board(NamedTuple):
    """A product, which may be one of several that count as one model."""

    model: str
    pci_devices: tuple[int, ...]
    # Without the leading NVIDIA.
    driver_names: tuple[str, ...] = ()
    # What people call it. The first is its own name, where the model is named after another product.
    own_names: tuple[str, ...] = ()
    nicknames: tuple[str, ...] = ()


_BOARDS = (
    _Board("A30", (0x20B7,), nicknames=("A30-24GB",)),
    _Board("A30X", (0x20B9,)),
    _Board("A100-40GB", (0x20B0, 0x20B1, 0x20F1), ("A100-SXM4-40GB", "A100-PCIE-40GB", "A100-PG509-200")),
    _Board("A100-40GB", (0x20F6,), ("A800 40GB Active",), ("A800-40GB",)),
    _Board("A800-SXM4-40GB", (0x20BD,)),
    _Board("A100-64GB", (0x20B3,), ("A100-SXM-64GB",)),
    _Board("A100-80GB", (0x20B2, 0x20B5), ("A100-SXM4-80GB", "A100 80GB PCIe", "PG509-210")),
    _Board(
        "A100-80GB", (0x20F3, 0x20F5), ("A800-SXM4-80GB", "A800 80GB PCIe", "A800 80GB PCIe LC"), ("A800-80GB", "A800")
    ),
    _Board("A100X", (0x20B8,)),
    _Board("AX800", (0x20FD,)),
    _Board("PG506-96GB", (0x20B6,), ("PG506-232",), nicknames=("PG506",)),
    _Board("H100-80GB", (0x2330, 0x2331), ("H100 80GB HBM3", "H100 PCIe")),
    _Board("H100-80GB", (0x2322, 0x2324), ("H800 PCIe",), ("H800-80GB", "H800")),
    _Board("H100-94GB", (0x2321,), ("H100 NVL",)),
    _Board("H100-94GB", (0x233A,), ("H800 NVL",), ("H800-94GB",)),
    _Board("H100-96GB", (0x233D, 0x2338)),
    _Board("H100-96GB", (0x2342,), ("GH200 120GB", "GH200 480GB"), ("GH200-96GB",)),
    _Board("H100-96GB", (0x2329,), own_names=("H20", "H20-96GB")),
    _Board("H20-NVL16", (0x230E,)),
    _Board("H20-141GB", (0x232C,), ("H20-3e",)),
    _Board("H200", (0x2335, 0x233B), ("H200 NVL",), nicknames=("H200-141GB",)),
    _Board("GH200", (0x2348,), ("GH200 144G HBM3e",), nicknames=("GH200-144GB",)),
    _Board("B200", (0x2901,), nicknames=("B200-180GB",)),
    _Board("GB200", (0x2941,), nicknames=("GB200-186GB",)),
    _Board("B300", (0x3182,), ("B300 SXM6 AC",)),
    _Board("GB300", (0x31C2,)),
    # The DGX Station's card, which the driver also calls GB300. Its id is assumed.
    _Board("GB300-252GB", (0x31C2,)),
    _Board("RTX-PRO-6000", (0x2BB5,), ("RTX PRO 6000 Blackwell Server Edition",), (), ("RTX-PRO-6000-96GB",)),
    _Board("RTX-PRO-6000-WS", (0x2BB1,), ("RTX PRO 6000 Blackwell Workstation Edition",)),
    _Board("RTX-PRO-6000-MAX-Q", (0x2BB4,), ("RTX PRO 6000 Blackwell Max-Q Workstation Edition",)),
    _Board("RTX-6000D", (0x2BB9,)),
    _Board("RTX-PRO-5000", (0x2BB3,), ("RTX PRO 5000 Blackwell",), nicknames=("RTX-PRO-5000-48GB",)),
    _Board("RTX-PRO-5000-72GB", (0x2BB3,), ("RTX PRO 5000 72GB Blackwell",)),
    _Board("RTX-PRO-4500", (0x2C31,), ("RTX PRO 4500 Blackwell",)),
    _Board("RTX-PRO-4500-SERVER", (0x2C3A,), ("RTX PRO 4500 Blackwell Server Edition",)),
)
# The models that farfleet 0.1.0 knew. It called any other card by the driver's name.
_FIRST_MODELS = {
    *("A30", "A100-40GB", "A100-80GB", "H100-80GB", "H100-94GB", "H100-96GB", "H200", "GH200"),
    *("B200", "GB200", "RTX-PRO-6000"),
}


def _pci_id(device: int) -> int:
    return device << 16 | NVIDIA_VENDOR_ID


def _identity(name: str) -> str:
    return re.sub(r"[\s_-]+", "-", name.strip().lower()).removeprefix("nvidia-")


MODELS: dict[str, GpuModel] = {
    key: GpuModel(key, each.memory_mib[-1], each.profiles(each.named_gb)) for key, each in _GEOMETRIES.items()
}
DOCUMENTED_PROFILES: dict[str, tuple[Profile, ...]] = {
    key: tuple(profile for named_gb in (each.named_gb, *each.also_named_gb) for profile in each.profiles(named_gb))
    for key, each in _GEOMETRIES.items()
}
# Only a real card can tell whether a placement on one of these is right.
ASSUMED_STARTS = frozenset(key for key, each in _GEOMETRIES.items() if each.rows in (_TWO_HALVES, _TWO_HALVES_WITH_ME))
# By name in lower case, with hyphens and without NVIDIA.
MODELS_BY_NAME: dict[str, GpuModel] = {_identity(key): model for key, model in MODELS.items()} | {
    _identity(name): MODELS[board.model]
    for board in _BOARDS
    for name in (*board.driver_names, *board.own_names, *board.nicknames)
}
# Where two models share an id, this has the commoner. `model_of` tells them apart.
MODELS_BY_PCI_ID: dict[int, GpuModel] = {
    _pci_id(device): MODELS[board.model] for board in reversed(_BOARDS) for device in board.pci_devices
}
# The driver calls this board just H100, which a user may write for any of them. So it is known by its id alone.
MODELS_BY_PCI_ID[_pci_id(0x2339)] = replace(MODELS["H100-94GB"], key="NVIDIA H100")


def model_named(name: str) -> GpuModel | None:
    """Find a model by its key, a board's name or the driver's, in any letter case."""
    return MODELS_BY_NAME.get(_identity(name))


def current_key(name: str) -> str:
    """Return today's key for a model as a plan or a stored time names it."""
    model = model_named(name)
    return model.key if model else name


def models_with_id(pci_device_id: int) -> list[GpuModel]:
    found = [MODELS[board.model] for board in _boards_with_id(pci_device_id)]
    return found or ([MODELS_BY_PCI_ID[pci_device_id]] if pci_device_id in MODELS_BY_PCI_ID else [])


def model_of(pci_device_id: int, memory_mib: int) -> GpuModel | None:
    """Of the models that have this id, return the one that is nearest in memory."""
    return min(models_with_id(pci_device_id), key=lambda model: abs(model.memory_mib - memory_mib), default=None)


def is_called(gpu: Gpu, name: str) -> bool:
    """A model's key covers all of its boards, and a board's name only that board."""
    board = _board_of(gpu)
    names = (gpu.model.key, gpu.name, *((*board.own_names, *board.nicknames) if board else ()))
    return _identity(name) in map(_identity, names)


def is_model(gpu: Gpu, name: str) -> bool:
    """Boards of one model count as the same. A card outside the catalogue may go by a part of its name, such as T4."""
    named = model_named(name)
    if named is None:
        return f"-{_identity(name)}-" in f"-{_identity(gpu.name)}-"
    # A card on which the driver offers no MIG has no model key.
    return (
        named.key == gpu.model.key
        or is_called(gpu, name)
        or (not gpu.mig_capable and named in models_with_id(gpu.pci_device_id))
    )


def board_name(gpu: Gpu) -> str:
    """Such as H20, for a card whose model is H100-96GB."""
    board = _board_of(gpu)
    return board.own_names[0] if board and board.own_names else gpu.model.key


def board_called(name: str) -> str | None:
    """As `board_name`, for a card that is known only by a name."""
    board = next(iter(_boards_called(name)), None)
    return board and next(iter(board.own_names), board.model)


def driver_names(name: str) -> list[str]:
    """Return what the driver may call a card. A model's key covers all of its boards."""
    found: list[str] = []
    for board in _boards_called(name):
        found += board.driver_names
        if len(board.driver_names) < len(board.pci_devices):
            # The rest go by the board's shortest name, or by that of the commoner model with the same id.
            usual = MODELS_BY_PCI_ID[_pci_id(board.pci_devices[0])].key
            found.append(min(board.own_names, key=len, default=usual))
    return [f"NVIDIA {each}" for each in dict.fromkeys(found)]


def _boards_called(name: str) -> list[_Board]:
    named = ((board, (board.model, *board.driver_names, *board.own_names, *board.nicknames)) for board in _BOARDS)
    return [board for board, names in named if _identity(name) in map(_identity, names)]


def first_key(gpu: Gpu) -> str:
    """Return what farfleet 0.1.0 called this card's model. Plans' hashes and older Slurm files are made from it."""
    return gpu.model.key if gpu.model.key in _FIRST_MODELS or gpu.model.key not in MODELS else gpu.name


def _boards_with_id(pci_device_id: int) -> list[_Board]:
    return [board for board in _BOARDS if pci_device_id in map(_pci_id, board.pci_devices)]


def _board_of(gpu: Gpu) -> _Board | None:
    return next((board for board in _boards_with_id(gpu.pci_device_id) if board.model == gpu.model.key), None)
