"""`farfleet_mig`: what can be told about it with no GPU, and what the node is sent."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from ....module_utils.concerns.mig import strategy
from ....module_utils.concerns.mig.entries import GpusEntry, claimed_twice, located, parse_entries, without_mig
from ....module_utils.core.errors import FarfleetError, InvalidInput
from ....module_utils.hardware.gpu.catalogue import ASSUMED_STARTS, model_named, models_with_id
from ....module_utils.hardware.gpu.model import GpuModel
from ....module_utils.hardware.gpu.names import shortest
from ....module_utils.hardware.gpu.selection import PCI_ID, canonical
from ...inputs import schemas
from ...inputs.context import Context
from ...inputs.documents import Document
from ...inputs.hardware import suggest_model
from ..reconcile.workload import Workload
from ..scheduler import declaration as scheduler
from . import mig_parted

LAYOUT_KEYS = ("profiles", "placements")
WORKLOAD_DEVICES = "farfleet_reconcile.devices"


def faults(options: Mapping[str, Any], context: Context) -> Iterator[FarfleetError]:
    is_absent = options.get("state") == "absent"
    sources = [key for key in ("gpus", "mig_parted") if key in options]
    releases = options.get("undeclared") == "release"
    if is_absent and releases:
        remedy = "Keep `state: absent` to put GPUs back as they were found, or `undeclared` to leave them as they are."
        yield context.fault("it cannot be combined with `state: absent`", remedy, "undeclared")
    if len(sources) > 1 or not (sources or is_absent or releases):
        cause = "both gpus and mig_parted are given" if sources else "no layout is given"
        yield InvalidInput(cause, where=context.locate([]), remedy="Give one of `gpus` and `mig_parted`.")
        return
    entries = parse_entries(listed_entries(options, context))
    if is_absent:
        return
    as_mig_parted = "mig_parted" in options
    listed = enumerate(options.get("gpus", ()))
    found = [fault for position, entry in listed for fault in _entry_faults(entry, position, context)]
    found = found or [
        *(() if as_mig_parted else _overlaps(entries, context.gpus)),
        *_workload_overlaps(entries, context),
        *_hardware_faults(entries, context.gpus, as_mig_parted),
    ]
    yield from found or _strategy_faults(entries, context, as_mig_parted)


def node_options(options: Mapping[str, Any], context: Context) -> dict[str, Any]:
    entries, workload = listed_entries(options, context), _workload(context)
    if workload and workload["devices"] is None and options.get("undeclared") == "release":
        # Its name tells its GPUs from those of a workload that was dropped.
        declared = context.variable("farfleet_reconcile")
        schemas.require_valid("reconcile", Document(declared, "farfleet_reconcile"))
        workload["name"] = declared.get("name") or Workload.load(declared, context.find_file).name
    return {
        **{key: value for key, value in options.items() if key != "mig_parted"},
        **({"gpus": entries} if entries else {}),
        "as_mig_parted": "mig_parted" in options,
        "mig_strategy": _strategy(context),
        "reconcile": workload,
    }


def capture(gpus: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the declaration that described GPUs already meet, or `{}` if there is nothing to declare.

    GPUs that a workload owns are left out. An instance without a device cannot be declared, so a GPU that has one
    is declared by its mode alone.
    """
    groups: dict[tuple[bool, tuple[str, ...] | None], list[int]] = {}
    for gpu in gpus:
        if gpu["mig_capable"] and gpu.get("owner") in (None, "mig"):
            instances = gpu["instances"]
            names = tuple(f"{device['name']}@{each['start']}" for each in instances for device in each["devices"])
            is_exact = gpu["mig_enabled"] and all(instance["devices"] for instance in instances)
            groups.setdefault((gpu["mig_enabled"], names if is_exact else None), []).append(gpu["index"])
    entries = [
        {"devices": indices, **({"enabled": enabled} if names is None else {"placements": list(names)})}
        for (enabled, names), indices in groups.items()
    ]
    return {"gpus": entries} if entries else {}


def listed_entries(options: Mapping[str, Any], context: Context) -> list[dict[str, Any]]:
    if "mig_parted" in options:
        source = options["mig_parted"]
        return mig_parted.read_entries(context.find_file(source["file"]), source.get("config"))
    listed = enumerate(options.get("gpus", ()))
    return [{**entry, "where": context.locate(["gpus", position])} for position, entry in listed]


def _strategy(context: Context) -> str | None:
    declared = scheduler.declared(context)
    return declared.mig_strategy if declared else None


def _workload(context: Context) -> dict[str, Any] | None:
    """Return which GPUs this host's workload asks for. Faults in that variable are for its own concern to report."""
    declared = context.variable("farfleet_reconcile")
    if not isinstance(declared, dict) or declared.get("state") == "absent":
        return None
    devices = declared.get("devices")
    return {"devices": devices if devices == "all" or isinstance(devices, list) else None}


def _entry_faults(fields: Mapping[str, Any], position: int, context: Context) -> Iterator[FarfleetError]:
    where = context.locate(["gpus", position])
    given = [key for key in LAYOUT_KEYS if key in fields]
    if len(given) > 1:
        yield InvalidInput("both profiles and placements are given", where=where, remedy="Keep one of them.")
    elif not given and "enabled" not in fields:
        yield InvalidInput(
            "this entry asks for nothing", where=where, remedy="Add `profiles`, `placements` or `enabled`."
        )
    elif given and fields[given[0]] and fields.get("enabled") is False:
        remedy = f"Remove `{given[0]}` or `enabled`."
        yield InvalidInput("there can be no instances while MIG is off", where=where, remedy=remedy)
    for name, count in Counter(name.lower() for name in fields.get("profiles", ())).items():
        if count > 1:
            yield InvalidInput(f"{name} is given in {count} spellings", where=where, remedy="Give it once.")
    for item in GpusEntry.parse(fields, where).device_filter:
        # Every name that the driver gives has a space in it.
        if not (PCI_ID.fullmatch(item.lower()) or model_named(item) or " " in item.strip()):
            yield InvalidInput(
                f"{item!r} is neither a PCI id such as 0x233010DE nor a model",
                where=context.locate(["gpus", position, "device_filter"]),
                remedy=suggest_model(item),
            )


def _overlaps(entries: Sequence[GpusEntry], gpus: Sequence[GpuModel] | None) -> Iterator[FarfleetError]:
    for first, second in combinations(entries, 2):
        if gpu := _shared_gpu(first, second, gpus):
            yield claimed_twice(gpu, second.where, first.where)


def _workload_overlaps(entries: Sequence[GpusEntry], context: Context) -> Iterator[FarfleetError]:
    devices = (_workload(context) or {}).get("devices")
    for entry in entries if devices else ():
        if gpu := _shared_gpu(entry, GpusEntry.parse({"devices": devices}, WORKLOAD_DEVICES), context.gpus):
            yield claimed_twice(gpu, entry.where, WORKLOAD_DEVICES)


def _shared_gpu(first: GpusEntry, second: GpusEntry, gpus: Sequence[GpuModel] | None) -> str | None:
    """Name a GPU that both entries are sure to select. What depends on the real hardware is left to the node."""
    for index, model in enumerate(gpus or ()):
        if selects(first, index, model) and selects(second, index, model):
            return f"GPU {index}"
    filters = [{item.lower() for item in entry.device_filter} for entry in (first, second)]
    if any(filters) and not filters[0] & filters[1]:
        return None
    listed = [set(map(canonical, entry.devices)) for entry in (first, second) if entry.devices != "all"]
    shared = sorted(set.intersection(*listed)) if listed else ["0"]
    return f"GPU {shared[0]}" if shared else None


def selects(entry: GpusEntry, index: int, model: GpuModel) -> bool | None:
    """Whether the entry selects this GPU; None if that depends on the card's UUID, address, PCI id or name."""
    devices = [str(index)] if entry.devices == "all" else list(map(canonical, entry.devices))
    listed = str(index) in devices or (False if all(map(str.isdecimal, devices)) else None)
    items = entry.device_filter
    if not items or model.key.lower() in map(str.lower, items):
        return listed
    possible = any(not named or model in named for named in map(named_models, items))
    return None if possible and listed is not False else False


def named_models(item: str) -> list[GpuModel]:
    """Return the models that an item of `device_filter` may mean. Two can share a PCI id."""
    if pci_id := PCI_ID.fullmatch(item.lower()):
        return models_with_id(int(pci_id[1], 16))
    return [model] if (model := model_named(item)) else []


def _hardware_faults(
    entries: Sequence[GpusEntry], gpus: Sequence[GpuModel] | None, as_mig_parted: bool
) -> Iterator[FarfleetError]:
    for position, entry in enumerate(entries):
        indices = [int(name) for name in map(canonical, entry.devices) if name.isdecimal()]
        if gpus is not None and not as_mig_parted and max(indices, default=-1) >= len(gpus):
            cause = f"there is no GPU {max(indices)} among the {len(gpus)} declared"
            yield InvalidInput(
                cause,
                where=entry.where,
                remedy="Correct the index, which starts at 0, or the cards in `farfleet_hardware`.",
            )
        later = entries[position + 1 :] if as_mig_parted else ()
        for model, gpu in _models_for(entry, later, gpus, as_mig_parted).items():
            try:
                if model.profiles:
                    (_as_counts(entry) if model.key in ASSUMED_STARTS else entry).goal(model)
                elif entry.enabled and entry.devices != "all":
                    yield without_mig(gpu, model, entry.where)
            except InvalidInput as error:
                yield located(error, entry.where, gpu)


def _as_counts(entry: GpusEntry) -> GpusEntry:
    return replace(entry, profiles=Counter(_device_names(entry)), placements=None) if entry.placements else entry


def _models_for(
    entry: GpusEntry, overriding: Sequence[GpusEntry], gpus: Sequence[GpuModel] | None, as_mig_parted: bool
) -> dict[GpuModel, str]:
    """Return the models that an entry is meant for, each with the first GPU of it."""
    meanings = list(map(named_models, entry.device_filter))
    if gpus is None:
        # A shared mig-parted file may have entries for cards that nobody here owns.
        return {} if as_mig_parted else {models[0]: "" for models in meanings if len(models) == 1}
    named = [model for models in meanings for model in models]
    found: dict[GpuModel, str] = {}
    for index, model in enumerate(gpus):
        selected = selects(entry, index, model)
        is_meant = selected or (
            selected is None and (model in named or (not entry.device_filter and len(set(gpus)) == 1))
        )
        if is_meant and all(selects(later, index, model) is False for later in overriding):
            found.setdefault(model, f"GPU {index}")
    return found


def _strategy_faults(entries: Sequence[GpusEntry], context: Context, as_mig_parted: bool) -> Iterator[FarfleetError]:
    """Check the entries that are sure to apply against `mig_strategy`. The node checks its whole layout later."""
    if context.gpus is not None:
        layout = {}
        for index, model in enumerate(context.gpus):
            matching = [entry for entry in entries if selects(entry, index, model) is not False]
            if matching and model.profiles and selects(matching[-1], index, model):
                layout[f"GPU {index}"] = matching[-1]
    else:
        sure = entries[-1:] if as_mig_parted else entries
        layout = {entry.where: entry for entry in sure if not entry.device_filter}
    devices = {
        gpu: _device_names(entry) if entry.enabled else None
        for gpu, entry in layout.items()
        if not entry.enabled or entry.profiles is not None or entry.placements is not None
    }
    if error := strategy.unserved(devices, _strategy(context)):
        yield located(error, context.locate([]))


def _device_names(entry: GpusEntry) -> list[str]:
    names = [name for name, count in (entry.profiles or {}).items() if count] + list(entry.placements or ())
    return [shortest(name.partition("@")[0]) for name in names]
