"""Reads a config of a mig-parted v1 file as entries of `gpus`, and writes one from described GPUs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.hardware.gpu.selection import PCI_ID
from ...inputs import schemas
from ...inputs.documents import Document, Place, read_document

CONFIGS = "mig-configs"
TOP_KEYS = ("version", CONFIGS)
# mig-parted reads YAML 1.1.
TRUE_WORDS = ("true", "y", "yes", "on")


def read_entries(path: Path, config: str | None) -> list[dict[str, Any]]:
    """Each entry has `where`, its place in the file."""
    status = path.stat()
    return _read_entries(path, config, (status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=32)
def _read_entries(path: Path, config: str | None, _revision: tuple[int, int]) -> list[dict[str, Any]]:
    document = read_document(path)
    configs = _configs(document)
    if config is None and len(configs) == 1:
        (config,) = configs
    if config is None or config not in configs:
        cause = f"there is no config {config!r}" if config else f"it has {len(configs)} configs and `config` names none"
        raise InvalidInput(cause, where=document.locate([CONFIGS]), remedy=schemas.suggest(config or "", configs))

    def locate(place: Place) -> str:
        return document.locate([CONFIGS, config, *place])

    entries = configs[config]
    schemas.require_none(schemas.faults("mig_parted", entries, locate))
    schemas.require_none(
        InvalidInput(cause, where=locate([position, key]), remedy=remedy)
        for position, entry in enumerate(entries)
        for key, cause, remedy in _faults(entry)
    )
    return [
        {
            "where": locate([position]),
            "devices": entry["devices"],
            "device_filter": _filters(entry),
            "enabled": _is_enabled(entry),
            "profiles": entry.get("mig-devices") or {},
        }
        for position, entry in enumerate(entries)
    ]


def export_config(gpus: Sequence[Mapping[str, Any]], name: str) -> dict[str, Any]:
    """Return a file's content with one config. The format has counts of devices, and no placements."""
    groups: dict[tuple[str, bool, tuple[tuple[str, int], ...]], list[int]] = {}
    for gpu in (gpu for gpu in gpus if gpu["mig_capable"]):
        counts = Counter(device["name"] for instance in gpu["instances"] for device in instance["devices"])
        key = gpu["pci_device_id"], gpu["mig_enabled"], tuple(sorted(counts.items()))
        groups.setdefault(key, []).append(gpu["index"])
    if not groups:
        raise FarfleetError("there is no MIG-capable GPU to export", remedy="Choose a node that has one.")
    is_mixed = len({gpu["pci_device_id"] for gpu in gpus}) > 1
    cards = Counter(gpu["pci_device_id"] for gpu in gpus)
    entries = [
        {
            **({"device-filter": pci_id} if is_mixed else {}),
            "devices": "all" if len(indices) == cards[pci_id] else indices,
            "mig-enabled": enabled,
            **({"mig-devices": dict(devices)} if enabled else {}),
        }
        for (pci_id, enabled, devices), indices in groups.items()
    ]
    # `nvidia-mig-parted assert` fails on a GPU that no entry matches.
    others = [gpu["index"] for gpu in gpus if not gpu["mig_capable"]]
    entries += [{"devices": others, "mig-enabled": False}] if others else []
    return {"version": "v1", CONFIGS: {name: entries}}


def _configs(document: Document) -> dict[str, Any]:
    top = document.data
    if isinstance(top, dict) and top.get("kind") == "ConfigMap":
        remedy = "Save the text under `data` as a file of its own."
        raise InvalidInput("this is a ConfigMap, not the file in it", where=document.name, remedy=remedy)
    if not isinstance(top, dict):
        remedy = f"It must start with `version: v1` and `{CONFIGS}:`."
        raise InvalidInput("this is not a mig-parted file", where=document.name, remedy=remedy)
    schemas.require_none(
        InvalidInput("this key is not known", where=document.locate([str(key)]), remedy=schemas.suggest(key, TOP_KEYS))
        for key in top
        if key not in TOP_KEYS
    )
    if top.get("version") != "v1":
        raise InvalidInput(
            "only version v1 is known", where=document.locate(["version"]), remedy="Write `version: v1`."
        )
    if not (isinstance(top.get(CONFIGS), dict) and top[CONFIGS]):
        remedy = "Give a mapping from each config's name to its entries."
        raise InvalidInput("there are no configs", where=document.locate([CONFIGS]), remedy=remedy)
    return {str(name): entries for name, entries in top[CONFIGS].items()}


def _faults(entry: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    devices = entry.get("mig-devices")
    if _is_enabled(entry) and devices is None:
        yield "mig-enabled", "mig-devices is missing", "Add it; `{}` means no devices."
    if devices and not _is_enabled(entry):
        yield "mig-devices", "there can be no devices while mig-enabled is false", "Remove them, or enable MIG."
    elif devices and not any(devices.values()):
        yield "mig-devices", "every count is 0", "Write `{}` for no devices."
    for item in _filters(entry):
        if not PCI_ID.fullmatch(item.lower()):
            remedy = 'Write the device and vendor as "0x233010DE"; mig-parted would silently match no card.'
            yield "device-filter", f"{item!r:.80} is not a PCI id", remedy


def _is_enabled(entry: Mapping[str, Any]) -> bool:
    return str(entry["mig-enabled"]).lower() in TRUE_WORDS


def _filters(entry: Mapping[str, Any]) -> list[str]:
    given = entry.get("device-filter") or []
    return [given] if isinstance(given, str) else given
