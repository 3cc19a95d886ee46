"""What the controller needs to know of a node to plan its pool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..cpuset import topology
from ..host import Host
from ..mig import description, nvml, records, selection
from ..steps import Policy
from . import shares


def answer(options: Mapping[str, Any], host: Host, policy: Policy) -> dict[str, Any]:
    snapshot, owners, stored = nvml.observe(host), records.owners(host), shares.load(host)
    as_found = [description.describe(gpu, owners.get(gpu.uuid)) for gpu in snapshot.gpus]
    devices = options.get("devices")
    chosen = None if devices is None else selection.select(snapshot, devices)
    batches = {}
    if "nonce" in options:
        from .timed import describe_member  # The runner is loaded only where tasks are run or profiled.

        batches = describe_member(options, host, chosen or snapshot.gpus)
    return {
        **batches,
        "changed": not stored,
        # The GPUs that `farfleet_mig` is about to claim are not free either.
        "gpus": previewed_by_mig(options) or as_found,
        "selected": None if chosen is None else [gpu.uuid for gpu in chosen],
        "cores": len(topology.read_topology(host).cores) if host.path("/sys/devices/system/cpu").is_dir() else None,
        "shares": stored,
    }


def previewed_by_mig(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the GPUs as `mig` would leave them, where the same survey has previewed it."""
    return list(options.get("previews", {}).get("mig", {}).get("gpus", ()))
