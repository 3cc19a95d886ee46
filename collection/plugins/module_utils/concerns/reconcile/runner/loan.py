"""Borrows a GPU for a run by hand or for profiling, and puts back its layout and its owner. Both outlast a kill."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from ....core.converge import AnyResource, converge
from ....core.steps import OptIn, Policy
from ....hardware.gpu import records
from ....hardware.gpu.model import Gpu
from ....hardware.gpu.nvml import Reader
from ....hardware.gpu.records import GpuRecord, StoredLayout
from ....hardware.gpu.selection import select
from ....system.pause import PausedServices
from ...mig.concern import followers
from ...mig.geometry import Geometry, GeometrySettings, Observed
from ...mig.goals import MODE_ON, Goal
from ...mig.ownership import claim
from .batch import Batch

EMPTY = Goal(enabled=True, shapes=())


def is_on_loan(batch: Batch) -> bool:
    return bool(batch.file("loan").load(batch.store))


def borrow(batch: Batch, uuid: str, policy: Policy, *, lender: str | None = None, pause: Sequence[str] = ()) -> None:
    """Leave the GPU with MIG on and empty. `lender` is an owner that needs no opt-in. Hold the node's lock."""
    host, file = batch.host, batch.file("loan")
    if file.load(batch.store):
        _shape(batch, {uuid: MODE_ON}, policy, pause)
        _mark(batch, uuid)
        return
    gpu, record = Reader(host).gpu(uuid), records.load(host).get(uuid)
    is_lenders = record is not None and record.owner == lender and not record.held
    policy.require(() if is_lenders else claim(gpu, record, records.workload_owner(batch.workload)))
    _shape(batch, {uuid: EMPTY}, policy, pause, check_mode=True)
    loan = {"gpu": uuid, "found": asdict(StoredLayout.of(gpu)), "record": record and asdict(record)}
    how = {"may_reset": OptIn.GPU_RESET in policy.allow, "pause_services": pause}
    file.save(batch.store, {"workload": batch.workload, **loan, **how})
    try:
        _mark(batch, uuid)
        _shape(batch, {uuid: EMPTY}, policy, pause)
    except BaseException:
        give_back(batch)
        raise


def give_back(batch: Batch) -> None:
    """Hold the node's lock. If this fails the loan stands, so that it can be tried again."""
    file = batch.file("loan")
    loan = file.load(batch.store)
    if not loan:
        return
    found, (gpu,) = StoredLayout.parse(loan["found"]), _identify(batch, loan["gpu"])
    policy = Policy(allow=frozenset({OptIn.GPU_RESET} if loan["may_reset"] else ()))
    _shape(batch, {gpu.uuid: Goal(found.enabled, found.shapes(gpu))}, policy, loan["pause_services"])
    records.update(batch.host, {gpu.uuid: loan["record"] and GpuRecord.parse(loan["record"])})
    file.save(batch.store, {})


def _identify(batch: Batch, uuid: str) -> list[Gpu]:
    return select(Reader(batch.host).snapshot(with_instances=False), [uuid])


def _mark(batch: Batch, uuid: str) -> None:
    found = StoredLayout.parse(batch.file("loan").load(batch.store)["found"])
    records.update(batch.host, {uuid: GpuRecord(records.workload_owner(batch.workload), found, held=True)})


def _shape(
    batch: Batch, goals: Mapping[str, Goal], policy: Policy, pause: Sequence[str], *, check_mode: bool = False
) -> None:
    def wanted(_: Observed) -> Mapping[str, Goal]:
        return goals

    # Nobody would carry on after a reboot.
    policy = replace(policy, allow=policy.allow - {OptIn.REBOOT})
    geometry = Geometry(batch.host, policy, wanted, GeometrySettings(pause_services=pause), owner=None)
    resources: list[AnyResource] = [geometry, *followers(batch.host), PausedServices(batch.host, pause)]
    converge(resources, policy, check_mode=check_mode)
