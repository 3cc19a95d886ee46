"""Labels that say what a node has. They come from the node or from previews of it, never from its declaration."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...core.errors import FarfleetError, Relayed
from ...core.host import Host
from ...core.request import Request
from ...hardware.cpu import facts as cpu_facts
from ...hardware.gpu import description, nvml
from ...hardware.gpu import records as gpu_records
from ..mlu import facts as mlu_facts
from ..runtime import facts as runtime_facts
from ..runtime import ledger
from ..runtime.concern import ENGINES
from ..runtime.settings import NVIDIA
from .syntax import OWN_PREFIX, encode, is_key, is_value


def answer(request: Request, host: Host) -> dict[str, Any]:
    labels, warnings = derive(request, host)
    return {"labels": labels, "warnings": warnings}


def derive(request: Request, host: Host) -> tuple[dict[str, str], list[str]]:
    """Return the labels, and warnings of what they leave out. An unreadable driver is an error, so no label is lost."""
    gpus, lost = _gpus(request, host)
    facts = {**_mig(gpus, host), **_mlu(request, host), **_runtime(request, host), **_partitions(request, host)}
    labels = {OWN_PREFIX + encode(name): encode(str(value)) for name, value in facts.items() if value is not None}
    legal = {key: value for key, value in labels.items() if is_key(key) and is_value(value)}
    illegal = [
        f"{key}={labels[key]} is not a valid Kubernetes label, so it is left out" for key in labels if key not in legal
    ]
    return legal, [*lost, *illegal]


def _gpus(request: Request, host: Host) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the GPUs, and a warning for each card that does not answer. An earlier preview gives its own warnings."""
    if previewed := request.previewed("reconcile").get("gpus") or request.previewed("mig").get("gpus"):
        return previewed, []
    try:
        snapshot = nvml.observe(host)
    except nvml.NoDriver:
        if gpu_records.load(host):
            raise
        return [], []
    return [description.describe(gpu) for gpu in snapshot.gpus], [card.warning for card in snapshot.lost]


def _mig(gpus: list[dict[str, Any]], host: Host) -> dict[str, object]:
    records = gpu_records.load(host)
    capable = [gpu for gpu in gpus if gpu["mig_capable"]]
    # A running batch changes its GPUs' layouts from minute to minute.
    steady = [gpu for gpu in capable if not (gpu["uuid"] in records and records[gpu["uuid"]].held)]
    counts = Counter(device["name"] for gpu in steady for each in gpu["instances"] for device in each["devices"])
    enabled = sum(gpu["mig_enabled"] for gpu in capable)
    return {"mig.gpus": enabled, **{f"mig-{name}": count for name, count in counts.items()}} if capable else {}


def _mlu(request: Request, host: Host) -> dict[str, object]:
    previewed = request.previewed("mlu")
    found = previewed if previewed.get("cards") else mlu_facts.describe(host)
    if found.get("error"):
        raise Relayed(found["error"], where="the MLUs cannot be read, so no label is changed")
    if not found["cards"]:
        return {}
    return {
        "mlu.count": len(found["cards"]),
        **{f"mlu.{key}": found[key] for key in ("model", "family", "mode", "pool")},
    }


def _runtime(request: Request, host: Host) -> dict[str, object]:
    previewed = request.previewed("runtime")
    # Asking an engine takes a few processes, so those that cannot have the runtime are not asked.
    likely = {name for name in ENGINES if _may_have_nvidia(host, name)}
    if "engine" in previewed and request.previews["runtime"].steps:
        likely.add(previewed["engine"])
    if likely <= {previewed.get("engine")}:
        engines = dict.fromkeys(likely, previewed)
    else:
        engines = {name: runtime_facts.describe_engine(host, ENGINES[name]) or {} for name in sorted(likely)}
    return {
        f"runtime.{name}": "default" if engine["default_runtime"] == NVIDIA else "available"
        for name, engine in engines.items()
        if NVIDIA in engine.get("runtimes", ())
    }


def _may_have_nvidia(host: Host, name: str) -> bool:
    try:
        files = ENGINES[name](host).sources()
    except FarfleetError:
        return True
    return any(NVIDIA in (file.text or "") for file in files.values()) or bool(ledger.state_file(name).load(host))


def _partitions(request: Request, host: Host) -> dict[str, object]:
    partitions = request.previewed("cpusets").get("partitions")
    if partitions is None:
        partitions = [each for each in cpu_facts.describe(host)["partitions"] if each["in_effect"]]
    return {
        f"{prefix}.{partition['name']}": partition[key]
        for partition in partitions
        for prefix, key in (("partition", "isolation"), ("cpus", "cpus"))
    }
