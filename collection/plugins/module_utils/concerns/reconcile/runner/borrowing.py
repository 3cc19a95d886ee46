"""Borrows GPUs for a run by hand or for profiling, and puts back their layouts and owners. Both are saved on disk."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from ....core.converge import AnyResource, converge
from ....core.errors import FarfleetError, Relayed
from ....core.host import Host
from ....core.shapes import Nullable, require_shape
from ....core.steps import OptIn, Policy, Step
from ....core.store import StateFile
from ....hardware.gpu import records
from ....hardware.gpu.model import Gpu
from ....hardware.gpu.nvml import Reader
from ....hardware.gpu.nvml_session import SESSION
from ....hardware.gpu.records import GpuRecord, StoredLayout
from ....hardware.gpu.selection import select
from ....system.pause import PausedServices
from ...mig.concern import followers
from ...mig.geometry import Geometry, GeometrySettings
from ...mig.goals import MODE_ON, Goal
from ...mig.ownership import claim
from .. import stored_shares
from .batch import Batch

EMPTY = Goal(enabled=True, shapes=())
LOAN_SHAPE = {
    "gpu": str,
    "found": records.LAYOUT_SHAPE,
    "record": Nullable(records.RECORD_SHAPE),
    "may_reset": bool,
    "pause_services": [str],
}


@dataclass(frozen=True)
class Loan:
    """One borrowed GPU. Each has a file of its own, so that one that cannot go back holds up no other."""

    file: StateFile
    gpu: str
    found: StoredLayout
    record: GpuRecord | None
    may_reset: bool
    pause_services: Sequence[str]

    @classmethod
    def read(cls, file: StateFile, store: Host) -> Loan | None:
        with file.parsing("the record of a borrowed GPU", "Restore the file from a backup, or move it aside."):
            if not (fields := file.load(store)):
                return None
            require_shape(fields, LOAN_SHAPE)
            found, record = StoredLayout.parse(fields["found"]), fields["record"] and GpuRecord.parse(fields["record"])
            return cls(file, fields["gpu"], found, record, fields["may_reset"], fields["pause_services"])

    def save(self, batch: Batch) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "file"}
        self.file.save(batch.store, {"workload": batch.workload, **fields})


def loans(batch: Batch) -> dict[str, Loan]:
    """Return them by the GPU's UUID."""
    found = (Loan.read(batch.file(path.stem), batch.store) for path in sorted(batch.folder.glob("loan*.json")))
    return {loan.gpu: loan for loan in found if loan}


def has_borrowed_gpu(batch: Batch) -> bool:
    return bool(loans(batch))


def displacing(host: Host, gpus: Iterable[Gpu]) -> list[Step]:
    """Return a step that needs `takeover` for each GPU on which its owner keeps replicas of a service."""
    owners, steps = records.owners(host), []
    for gpu in gpus:
        if owners.get(gpu.uuid, records.MIG_OWNER) == records.MIG_OWNER:
            continue
        shares = (
            each for each in stored_shares.load(host) if records.workload_owner(each.workload) == owners[gpu.uuid]
        )
        planned = (each for share in shares for each in share.gpus if each.uuid == gpu.uuid)
        if services := sorted({str(replica.service) for each in planned for replica in each.replicas}):
            reason = f"it belongs to {owners[gpu.uuid]}, and holds replicas of {', '.join(services)}"
            steps.append(Step("take_over", str(gpu), "borrow it", needs=(OptIn.TAKEOVER,), reason=reason))
    return steps


@SESSION.kept_open()
def borrow(
    batch: Batch, uuids: Sequence[str], policy: Policy, *, lender: str | None = None, pause: Sequence[str] = ()
) -> None:
    """Leave all of the GPUs with MIG on and empty, or none. One that the batch has already keeps its instances.

    A GPU of `lender` needs no `takeover`, unless it holds replicas. Hold the node's lock.
    """
    host, stored, earlier = batch.host, records.load(batch.host), loans(batch)
    kept = {uuid: earlier[uuid] for uuid in uuids if uuid in earlier and _is_in_force(batch, earlier[uuid])}
    new = [Reader(host).gpu(uuid) for uuid in uuids if uuid not in kept]
    policy.require([step for gpu in new for step in _claim(batch, gpu, stored.get(gpu.uuid), lender)])
    goals = {uuid: MODE_ON if uuid in kept else EMPTY for uuid in uuids}
    _converge(batch, goals, policy, pause, check_mode=True)
    try:
        for gpu in new:
            file = earlier[gpu.uuid].file if gpu.uuid in earlier else _free_file(batch, gpu.uuid)
            may_reset = OptIn.GPU_RESET in policy.allow
            kept[gpu.uuid] = Loan(file, gpu.uuid, StoredLayout.of(gpu), stored.get(gpu.uuid), may_reset, pause)
            kept[gpu.uuid].save(batch)
        records.update(host, {uuid: GpuRecord(batch.owner, loan.found, held=True) for uuid, loan in kept.items()})
        _converge(batch, goals, policy, pause)
    except BaseException:
        give_back(batch, [gpu.uuid for gpu in new])
        raise


@SESSION.kept_open()
def give_back(batch: Batch, uuids: Collection[str] | None = None) -> list[Gpu]:
    """Return the GPUs that are as they were found. One that fails keeps its loan, so that it can be tried again.

    Hold the node's lock.
    """
    restored, failures = [], []
    for loan in (loan for uuid, loan in loans(batch).items() if uuids is None or uuid in uuids):
        try:
            restored += _put_back(batch, loan) if _is_in_force(batch, loan) else []
            loan.file.save(batch.store, {})
        except FarfleetError as error:
            failures.append(error)
    if failures:
        raise failures[0] if len(failures) == 1 else Relayed(*failures)
    return restored


def _free_file(batch: Batch, uuid: str) -> StateFile:
    """An earlier release's boot unit knows only the first name."""
    first = batch.file("loan")
    return batch.file(f"loan-{uuid}") if batch.store.exists(first.path) else first


def _is_in_force(batch: Batch, loan: Loan) -> bool:
    """A GPU that has another owner was given back already, or never taken, and is not the batch's to change."""
    return records.owners(batch.host).get(loan.gpu, batch.owner) == batch.owner


def _claim(batch: Batch, gpu: Gpu, record: GpuRecord | None, lender: str | None) -> Sequence[Step]:
    is_lenders = record is not None and record.owner == lender and not record.held
    claiming = () if is_lenders else claim(gpu, record, batch.owner)
    # An owner keeps a GPU that is only borrowed, so nothing has to release it first.
    borrowing = [
        replace(step, summary="borrow it", reason=f"it belongs to {record.owner}") for step in claiming if record
    ]
    return displacing(batch.host, [gpu]) or borrowing


def _put_back(batch: Batch, loan: Loan) -> list[Gpu]:
    """A card that has left the node only goes back to its owner. One that does not answer is an error."""
    gpus = select(Reader(batch.host).snapshot(with_instances=False), [loan.gpu], must_exist=False)
    policy = Policy(allow=frozenset({OptIn.GPU_RESET} if loan.may_reset else ()))
    for gpu in gpus:
        _converge(batch, {gpu.uuid: Goal(loan.found.enabled, loan.found.shapes(gpu))}, policy, loan.pause_services)
    records.update(batch.host, {loan.gpu: loan.record})
    return gpus


def _converge(
    batch: Batch, goals: Mapping[str, Goal], policy: Policy, pause: Sequence[str], *, check_mode: bool = False
) -> None:
    # Nothing would resume the command after a reboot.
    policy = replace(policy, allow=policy.allow - {OptIn.REBOOT})
    geometry = Geometry(batch.host, policy, lambda _: goals, GeometrySettings(pause_services=pause), owner=None)
    resources: list[AnyResource] = [geometry, *followers(batch.host), PausedServices(batch.host, pause)]
    converge(resources, policy, check_mode=check_mode)
