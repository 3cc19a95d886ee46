"""The scheduler_config module: a file that tells a scheduler's agent what this node has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.converge import AnyResource
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Step
from ...system.boot_unit import BootUnit
from . import record


def resources(request: Request, host: Host) -> Sequence[AnyResource]:
    options = request.options
    present = options.get("state", "present") == "present"
    previewed = [step for preview in request.previews.values() for step in preview.steps]
    file = _file(host, options if present else None, previewed=previewed)
    return [file, BootUnit(host, "scheduler_config", needed=present)]


def followers(host: Host) -> list[AnyResource]:
    """Return the resources that must follow any that change the node's GPU devices."""
    recorded = record.load(host)
    return [_file(host, recorded.options, follows=True)] if recorded else []


def partition_followers(host: Host) -> list[AnyResource]:
    """Return the resources that must follow a change of CPU partitions. Only Nomad's file lists partitions."""
    recorded = record.load(host)
    return followers(host) if recorded and recorded.options["format"] == "nomad" else []


def boot_resources(host: Host) -> Sequence[AnyResource]:
    """Instances are made anew at boot, with other UUIDs and perhaps other device files."""
    return followers(host)


def _file(
    host: Host, options: Mapping[str, Any] | None, *, follows: bool = False, previewed: Sequence[Step] = ()
) -> AnyResource:
    from .config_file import SchedulerFile  # It loads pynvml, which a node that only has partitions can do without.
    from .formats import FileOptions

    return SchedulerFile(host, FileOptions.parse(options) if options else None, follows, previewed)
