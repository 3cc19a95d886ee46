"""Compares the ResourceSlices of NVIDIA's DRA driver with a node's GPUs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .....module_utils.core.errors import Refused
from ....kubernetes.client import Api, Object
from ....kubernetes.pods import pod_name
from .cards import Card
from .comparison import Comparison
from .components import programs

DRIVER = "gpu.nvidia.com"
GROUP = "resource.k8s.io"
# Up to Kubernetes 1.30, the group had no ResourceSlices of today's kind.
EARLY_VERSIONS = ("v1alpha1", "v1alpha2")
WHOLE = "GPU"
DYNAMIC_MIG = re.compile(r"\bDynamicMIG *= *(1|t|true)\b", re.IGNORECASE)
NAMED_DEVICES = 4


def api_path(api: Api) -> str | None:
    """Return where DRA's objects are; None in a cluster without DRA."""
    groups = (api.get("/apis") or {}).get("groups") or ()
    version = next((each["preferredVersion"]["version"] for each in groups if each["name"] == GROUP), None)
    return None if version is None or version in EARLY_VERSIONS else f"/apis/{GROUP}/{version}"


def list_slices(api: Api) -> list[Object]:
    path = api_path(api)
    return [each for each in api.items(f"{path}/resourceslices") if each["spec"]["driver"] == DRIVER] if path else []


def refusal(plugin: Object | None, slices: Sequence[Object]) -> Refused | None:
    """Only a driver that makes instances itself publishes counters, from which they are carved."""
    gates = (each.setting("FEATURE_GATES") or "" for each in (programs(plugin) if plugin else ()))
    if any(map(DYNAMIC_MIG.search, gates)) or any(each["spec"].get("sharedCounters") for each in slices):
        return Refused(
            f"NVIDIA's DRA driver{f' ({pod_name(plugin)})' if plugin else ''} has the feature DynamicMIG, so it"
            " destroys every instance that it did not make",
            remedy="Turn that feature gate off, or declare no layout for this node.",
        )
    return None


def compare(cards: Sequence[Card], slices: Sequence[Object]) -> Comparison:
    expected = {card.uuid: WHOLE for card in cards if card.devices is None}
    expected |= {str(device.uuid): device.name for card in cards for device in card.devices or ()}
    found = _published(slices)
    # A remade instance may get the UUID of one that had another size.
    same = {uuid for uuid in expected.keys() & found.keys() if _size(found[uuid]) in ("", _size(expected[uuid]))}
    missing, stale = ({uuid: each[uuid] for uuid in each if uuid not in same} for each in (expected, found))
    if not (missing or stale):
        return Comparison()
    details = [
        f"{label}: {_listed(devices)}"
        for label, devices in (("missing", missing), ("not on the node", stale))
        if devices
    ]
    counts = f"with {_counted(expected)}, found {_counted(found)}"
    return Comparison(
        f"expected ResourceSlices of {DRIVER} {counts} ({'; '.join(details)})",
        "Read the log of the DRA driver's kubelet plugin.",
        restart_may_help=True,
    )


def _published(slices: Sequence[Object]) -> dict[str, str]:
    """Return each device's profile by its UUID. The scheduler uses only the latest generation of a pool."""
    pools = [each["spec"]["pool"] for each in slices]
    latest = {pool["name"]: pool["generation"] for pool in sorted(pools, key=lambda pool: pool["generation"])}
    current = (each for each, pool in zip(slices, pools, strict=True) if pool["generation"] == latest[pool["name"]])
    devices = (attributes_of(device) for each in current for device in each["spec"].get("devices") or ())
    return {
        each["uuid"]: WHOLE if each.get("type") == "gpu" else each.get("profile", "")
        for each in devices
        if "uuid" in each and each.get("type") in ("gpu", "mig", None)
    }


def attributes_of(device: Object) -> dict[str, str]:
    # Before Kubernetes 1.33 they are one level down.
    attributes = device.get("basic", device).get("attributes", {})
    return {name.removeprefix(f"{DRIVER}/"): value["string"] for name, value in attributes.items() if "string" in value}


def _size(profile: str) -> str:
    """The driver and its DRA plugin may round the memory in a name differently."""
    return "".join(re.findall(r"\d+g\.", profile))


def _counted(devices: Mapping[str, str]) -> str:
    names = list(devices.values())
    return " and ".join(f"{name or 'device'}: {names.count(name)}" for name in sorted(set(names))) or "none"


def _listed(devices: Mapping[str, str]) -> str:
    more = len(devices) - NAMED_DEVICES
    return ", ".join(sorted(devices)[:NAMED_DEVICES]) + (f" and {more} more" if more > 0 else "")
