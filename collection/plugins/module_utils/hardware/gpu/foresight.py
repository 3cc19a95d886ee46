"""A node as `mig` will leave it, for previewing a workload that a GPU passes to or from in the same run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.host import Host
from . import description
from .model import Gpu, Snapshot


@dataclass(frozen=True)
class ForeseenHost(Host):
    snapshot: Snapshot = field(compare=False)
    # The new owner of each recorded GPU that changes hands; None for one that is released.
    new_owners: Mapping[str, str | None] = field(compare=False)


def after_mig(
    host: Host, snapshot: Snapshot, owners: Mapping[str, str], previewed: Sequence[Mapping[str, Any]]
) -> Host:
    """`previewed` has the GPUs that mig's preview returned. Only those that change hands are foreseen."""
    passing = {gpu["uuid"]: gpu for gpu in previewed if owners.get(gpu["uuid"], gpu["owner"]) != gpu["owner"]}
    if not passing:
        return host

    def foreseen(gpu: Gpu) -> Gpu:
        left = description.parse(passing[gpu.uuid])
        return replace(gpu, mig_enabled=left.mig_enabled, mig_pending=left.mig_pending, instances=left.instances)

    gpus = tuple(foreseen(gpu) if gpu.uuid in passing else gpu for gpu in snapshot.gpus)
    new_owners = {uuid: gpu["owner"] for uuid, gpu in passing.items()}
    return ForeseenHost(host.root, True, replace(snapshot, gpus=gpus), new_owners)
