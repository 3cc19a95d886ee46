"""A pool's plan as it is stored: the planner's JSON, with the hosts and the inputs that it was made for.

A host's share has the same form, cut down to that host.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...module_utils.errors import InvalidInput, Unsupported
from ...module_utils.workload.shares import Share
from .. import schemas
from ..documents import read_document
from ..planner.plan import VERSION


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def split(plan: Mapping[str, Any]) -> dict[str, Share]:
    gpus: dict[str, list[Any]] = {host: [] for host in plan["hosts"]}
    for gpu in plan["gpus"]:
        gpus.setdefault(gpu["node"], []).append(gpu)
    return {host: {**plan, "hosts": {host: stamp}, "gpus": gpus[host]} for host, stamp in plan["hosts"].items()}


def join(shares: Mapping[str, Share]) -> dict[str, Any]:
    ordered = [shares[host] for host in sorted(shares)]
    # Shares of a rollout that was resumed may come from plans with different ends.
    longest = max(ordered, key=lambda share: share["makespan"])
    return {
        **longest,
        "hosts": {host: stamp for share in ordered for host, stamp in share["hosts"].items()},
        "gpus": [gpu for share in ordered for gpu in share["gpus"]],
    }


def read_plan(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    document = read_document(path)
    version = document.data.get("version") if isinstance(document.data, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise Unsupported(
            f"format version {version} comes from a newer farfleet", where=str(path), remedy="Upgrade farfleet."
        )
    for fault in schemas.faults("pool_plan", document.data, document.locate):
        raise InvalidInput(
            f"this is not a pool's plan: {fault.cause}",
            where=fault.where,
            remedy="Restore the file from Git, or delete it to plan afresh.",
        )
    plan: dict[str, Any] = document.data
    return plan


def render(plan: Mapping[str, Any]) -> str:
    return json.dumps(plan, indent=1, sort_keys=True) + "\n"
