"""Reads GPUs through NVML. Nothing here can change one: that takes `nvml_writer.Writer`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pynvml

from ...core.caller import advice
from ...core.errors import FarfleetError, NoPermission, Unsupported
from ...core.host import Host
from . import driver, nvml_queries, pci
from .model import Gpu, GpuModel, GpuSnapshot, Instance, LostGpu, MigDevice, Placement, Process, Profile
from .nvml_models import read_model, unprivileged_model
from .nvml_queries import code_of, optional, read
from .nvml_session import SESSION, Answer

# What every MIG card answers to a user without root, or in a container that hides devices.
NOT_VISIBLE = (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_NOT_FOUND)
REREADS = 4
REREAD_PAUSE = 0.05


NoDriver = driver.NoDriver


class GpuLost(FarfleetError):
    kind = "gpu_lost"


class InUse(FarfleetError):
    kind = "in_use"


ERRORS: dict[int, tuple[type[FarfleetError], str]] = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (NoDriver, "Install the NVIDIA driver, which provides libnvidia-ml.so.1."),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (NoDriver, "Load the NVIDIA driver; `nvidia-smi` must work on the node."),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (NoDriver, "Reboot, so that the upgraded NVIDIA driver is loaded."),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: (Unsupported, "Upgrade the NVIDIA driver."),
    pynvml.NVML_ERROR_NOT_SUPPORTED: (Unsupported, "Check that the driver supports this card."),
    pynvml.NVML_ERROR_GPU_IS_LOST: (GpuLost, "Look for Xid errors in `dmesg`; the node may need a power cycle."),
    pynvml.NVML_ERROR_RESET_REQUIRED: (GpuLost, "Reset the GPU or reboot the node."),
    pynvml.NVML_ERROR_NOT_FOUND: (FarfleetError, "In a container, make all of the node's MIG devices visible."),
}


def _kind_and_remedy(code: int) -> tuple[type[FarfleetError], str] | None:
    if code == pynvml.NVML_ERROR_NO_PERMISSION:
        how = advice(playbook="use `become: true`", command="run the command with `sudo`")
        return NoPermission, f"MIG needs root permission: {how}."
    if code == pynvml.NVML_ERROR_IN_USE:
        otherwise = advice(playbook="or list its service in `pause_services`", command="and give the command again")
        return InUse, f"Stop what uses the GPU, {otherwise}."
    return ERRORS.get(code)


@contextmanager
def typed_errors(doing: str, where: object = "") -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        unknown = FarfleetError, "See `dmesg` on the node for the driver's own message."
        kind, remedy = _kind_and_remedy(code_of(error)) or unknown
        raise kind(f"NVML could not {doing}: {error}", where=str(where), remedy=remedy) from error


def _ask_card(index: int, query: Callable[[], Answer]) -> Answer:
    """NVML has started, so whatever a query answers now is about this card, and not about the node's driver."""
    try:
        return SESSION.ask(index, query)
    except (pynvml.NVMLError, TimeoutError, ValueError) as error:
        # A ValueError is a garbled name or address.
        code = code_of(error) if isinstance(error, pynvml.NVMLError) else pynvml.NVML_ERROR_UNKNOWN
        lost = ERRORS[pynvml.NVML_ERROR_GPU_IS_LOST]
        kind, remedy = _kind_and_remedy(code) or lost
        if kind in (NoDriver, InUse):
            remedy = lost[1]
        failed = kind if code in NOT_VISIBLE else GpuLost
        raise failed(f"NVML could not read it: {error}", where=f"GPU {index}", remedy=remedy) from error


def _uuid_at(index: int) -> str:
    return str(read.DeviceGetUUID(read.DeviceGetHandleByIndex(index)))


def _shut_down() -> None:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()


def no_such_gpu(uuid: str, lost: Sequence[LostGpu]) -> FarfleetError:
    for card in lost:
        if card.uuid == uuid:
            return card.failure.as_error()
    if unnamed := [card for card in lost if card.uuid is None]:
        suspects = "; ".join(f"{card}: {card.failure.cause}" for card in unnamed)
        return GpuLost(f"no GPU that answers has this UUID ({suspects})", where=uuid, remedy=unnamed[0].failure.remedy)
    return GpuLost("this node has no such GPU", where=uuid, remedy="See `nvidia-smi -L` on the node.")


class Reader:
    """A card that fails is left out of a snapshot, and named in its `lost`."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._models: dict[tuple[str, bool], GpuModel] = {}
        self._uuids: dict[int, str] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """These blocks may be nested. While NVML is open, no GPU can be reset."""
        with SESSION.kept_open():
            with typed_errors("start"):
                SESSION.open(partial(driver.start_nvml, self.host), _shut_down)
            yield

    def snapshot(self, *, with_instances: bool = True) -> GpuSnapshot:
        """Without instances, it needs no root."""
        gpus, lost, refusals = [], [], []
        with self.opened(), typed_errors("list the GPUs"):
            for index in range(read.DeviceGetCount()):
                try:
                    gpus.append(self._gpu_at(index, with_instances))
                except FarfleetError as error:
                    lost.append(LostGpu(index, error.failure, self._uuids.get(index)))
                    refusals += [] if isinstance(error, GpuLost) else [error]
            if refusals and with_instances and not any(gpu.mig_capable for gpu in gpus):
                # No card shows that MIG can be read from here, so the fault is not the cards'.
                raise refusals[0]
            return GpuSnapshot(read.SystemGetDriverVersion(), tuple(gpus), pci.identified(self.host, lost, gpus))

    def gpu(self, uuid: str) -> Gpu:
        """Read one GPU afresh."""
        with self.opened():
            return self._gpu_at(self.index_of(uuid))

    def index_of(self, uuid: str) -> int:
        """Ask the other cards as little as possible: a sick one may take seconds over each answer, or give none."""
        known = {each: index for index, each in self._uuids.items()}
        if uuid in known:
            return known[uuid]
        lost = []
        with self.opened(), typed_errors("list the GPUs"):
            for index in range(read.DeviceGetCount()):
                try:
                    self._uuids[index] = _ask_card(index, partial(_uuid_at, index))
                except FarfleetError as error:
                    lost.append(LostGpu(index, error.failure))
                if self._uuids.get(index) == uuid:
                    return index
        raise no_such_gpu(uuid, lost)

    def _gpu_at(self, index: int, with_instances: bool = True) -> Gpu:
        return _ask_card(index, partial(self._read, index, with_instances))

    def _read(self, index: int, with_instances: bool) -> Gpu:
        handle = read.DeviceGetHandleByIndex(index)
        uuid = self._uuids[index] = read.DeviceGetUUID(handle)
        name, info, mode = read.DeviceGetName(handle), read.DeviceGetPciInfo(handle), nvml_queries.mig_mode(handle)
        enabled, pending = map(bool, mode or (0, 0))
        try:
            if (uuid, enabled) not in self._models:
                self._models[uuid, enabled] = read_model(handle, name, info.pciDeviceId, capable=mode is not None)
            model = self._models[uuid, enabled]
        except pynvml.NVMLError as error:
            if with_instances or code_of(error) != pynvml.NVML_ERROR_NO_PERMISSION:
                raise
            model = unprivileged_model(handle, name, info.pciDeviceId, enabled=enabled)
        minor = optional(read.DeviceGetMinorNumber, handle)
        architecture = optional(read.DeviceGetArchitecture, handle)
        virtualization = optional(read.DeviceGetVirtualizationMode, handle)
        domain, _, address = info.busId.lower().partition(":")
        is_ampere = architecture == pynvml.NVML_DEVICE_ARCH_AMPERE or model.key.startswith(("A30", "A100", "A800"))
        return Gpu(
            index=index,
            uuid=uuid,
            pci_address=f"{int(domain, 16):04x}:{address}",
            pci_device_id=info.pciDeviceId,
            pci_subsystem_id=info.pciSubSystemId,
            minor=index if minor is None else minor,
            name=name,
            model=model,
            mig_capable=mode is not None,
            mig_enabled=enabled,
            mig_pending=pending,
            instances=self._instances_with_retries(handle, model) if enabled and with_instances else (),
            processes=() if enabled else self._processes(handle),
            resets_for_mode=is_ampere,
            passthrough=virtualization == pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
            vgpu=virtualization == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
        )

    def _instances_with_retries(self, handle: Any, model: GpuModel) -> tuple[Instance, ...]:
        """Reading takes no lock, so a running batch may make or destroy an instance between two calls."""
        for _ in range(REREADS):
            instances: tuple[Instance, ...] | None = optional(self._instances, handle, model)
            if instances is not None:
                return instances
            time.sleep(REREAD_PAUSE)
        return self._instances(handle, model)

    def _instances(self, handle: Any, model: GpuModel) -> tuple[Instance, ...]:
        by_ids = {}
        for position in range(read.DeviceGetMaxMigDeviceCount(handle)):
            device = optional(read.DeviceGetMigDeviceHandleByIndex, handle, position)
            if device is not None:
                by_ids[read.DeviceGetGpuInstanceId(device), read.DeviceGetComputeInstanceId(device)] = device
        instances = [
            self._instance(handle, instance, profile, by_ids)
            for profile in model.profiles
            for instance in nvml_queries.instance_handles(handle, profile.id)
        ]
        if sum(len(instance.devices) for instance in instances) != len(by_ids):
            # A query that failed as if there were nothing to list must not hide a device.
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return tuple(sorted(instances, key=lambda instance: instance.placement.start))

    def _instance(self, parent: Any, handle: Any, profile: Profile, by_ids: dict[tuple[int, int], Any]) -> Instance:
        info = read.GpuInstanceGetInfo(handle)
        kinds = nvml_queries.device_profiles(handle, profile.compute_slices)
        devices = []
        ids = sorted(device_id for instance_id, device_id in by_ids if instance_id == info.id)
        for size, _, details in nvml_queries.device_handles(handle, kinds, ids):
            device = by_ids.get((info.id, details.id))
            if device is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
            is_placed = size < profile.compute_slices and details.placement.size == size
            start = details.placement.start if is_placed else None
            uuid, processes = read.DeviceGetUUID(device), self._processes(device, parent, (info.id, details.id))
            devices.append(MigDevice(profile.device_name(size), details.id, size, uuid, processes, start))
        spans = [
            range(span.start, span.start + span.size)
            for kind in (kinds if any(device.start is not None for device in devices) else ())
            for span in nvml_queries.device_placements(handle, kind.id)
        ]
        return Instance(Placement(profile, info.placement.start), info.id, tuple(devices), tuple(spans))

    def _processes(self, handle: Any, parent: Any = None, ids: tuple[int, int] = (0, 0)) -> tuple[Process, ...]:
        pids = nvml_queries.running_pids(handle, parent, ids)
        return tuple(Process(pid, self._process_name(pid)) for pid in sorted(pids))

    def _process_name(self, pid: int) -> str:
        with suppress(OSError):
            return self.host.path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            # A process may have put its arguments, and so a secret, in its name.
            return PurePosixPath(read.SystemGetProcessName(pid).partition(" ")[0]).name
        return "unknown"


def read_gpus(host: Host) -> GpuSnapshot:
    return Reader(host).snapshot()


def observe(host: Host) -> GpuSnapshot:
    """Read every GPU. A read-only Host does so once, so that a survey starts NVML once. To poll, use a Reader."""
    return host.reading(read_gpus, remember=True)


def identify(host: Host) -> GpuSnapshot:
    """List the GPUs before the node is locked. Do not use their instances, which another run may be changing."""
    return observe(host) if host.read_only else Reader(host).snapshot(with_instances=False)
