"""The scheduler_config module: a file that tells a scheduler's agent what this node has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...system.boot_unit import BootUnit
from . import record


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    options = request.options
    present = options.get("state", "present") == "present"
    foreseen = [warning for preview in request.previews.values() for warning in preview.warnings]
    return [
        _file(host, options if present else None, foreseen=foreseen),
        BootUnit(host, "scheduler_config", needed=present),
    ]


def followers(host: Host) -> list[AnyResource]:
    """Return the resources that must follow any that change the node's GPU devices."""
    kept = record.load(host)
    return [_file(host, kept.options, follows=True)] if kept else []


def partition_followers(host: Host) -> list[AnyResource]:
    """Return those that must follow the record of CPU partitions, which only Nomad is told of."""
    kept = record.load(host)
    return followers(host) if kept and kept.options["format"] == "nomad" else []


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Instances are made anew at boot, with other UUIDs and perhaps other device files."""
    return followers(host)


def _file(
    host: Host, options: Mapping[str, Any] | None, *, follows: bool = False, foreseen: Sequence[str] = ()
) -> AnyResource:
    from .config_file import ConfigFile  # It loads pynvml, which a node that only has partitions can do without.

    return ConfigFile(host, options, follows=follows, foreseen=foreseen)
