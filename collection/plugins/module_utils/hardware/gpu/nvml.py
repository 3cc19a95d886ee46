"""Reads GPUs through NVML. Nothing here can change one: that takes `nvml_writer.Writer`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import Structure, byref, c_uint, c_ulonglong
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pynvml

from ...core.errors import FarfleetError, NoPermission, Unsupported
from ...core.host import Host
from .catalogue import MODELS, MODELS_BY_PCI_ID
from .foresight import ForeseenHost
from .model import Gpu, GpuModel, Instance, MigDevice, Placement, Process, Profile, Snapshot
from .names import derived_name

INSTANCE_ENUMS = range(18)
# The compute slices of each compute instance enum.
DEVICE_ENUMS = (1, 2, 3, 4, 7, 8, 6, 1, 7)
# More than any card has, so no listing depends on a count that the driver may get wrong.
LISTING_SIZE = 64
MAX_PROCESSES = 1024
REREADS = 4
REREAD_PAUSE = 0.05
# How the driver says that it has no such thing.
ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)


class NoDriver(Unsupported):
    """NVML cannot be started."""


class GpuLost(FarfleetError):
    kind = "gpu_lost"


class InUse(FarfleetError):
    kind = "in_use"


ERRORS: dict[int, tuple[type[FarfleetError], str]] = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (NoDriver, "Install the NVIDIA driver, which provides libnvidia-ml.so.1."),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (NoDriver, "Load the NVIDIA driver; `nvidia-smi` must work on the node."),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (NoDriver, "Reboot, so that the upgraded NVIDIA driver is loaded."),
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: (Unsupported, "Upgrade the NVIDIA driver."),
    pynvml.NVML_ERROR_NOT_SUPPORTED: (Unsupported, "In a vGPU guest, MIG is managed on the hypervisor."),
    pynvml.NVML_ERROR_NO_PERMISSION: (NoPermission, "MIG needs root permission: use `become: true`."),
    pynvml.NVML_ERROR_GPU_IS_LOST: (GpuLost, "Look for Xid errors in `dmesg`; the node may need a power cycle."),
    pynvml.NVML_ERROR_RESET_REQUIRED: (GpuLost, "Reset the GPU or reboot the node."),
    pynvml.NVML_ERROR_NOT_FOUND: (FarfleetError, "In a container, all of the node's MIG devices must be visible."),
    pynvml.NVML_ERROR_IN_USE: (InUse, ""),
}


def code_of(error: Any) -> int:
    """pynvml sets an error's code where a type checker cannot see it."""
    return int(error.value)


@contextmanager
def typed_errors(doing: str, where: object = "") -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        kind, remedy = ERRORS.get(code_of(error), (FarfleetError, "See `dmesg` on the node for the driver's account."))
        raise kind(f"NVML could not {doing}: {error}", where=str(where), remedy=remedy) from error


class _Getters:
    """pynvml with only the functions that read."""

    def __getattr__(self, name: str) -> Any:
        if "Get" not in name:
            raise AttributeError(f"nvml{name} may change a GPU")
        return getattr(pynvml, f"nvml{name}")

    def first_version(self, name: str, *arguments: Any) -> None:
        """Call a function as the first MIG drivers export it. pynvml knows only its later versions."""
        getattr(self, name)  # Refuses one that may change a GPU.
        pynvml._nvmlCheckReturn(pynvml._nvmlGetFunctionPointer(f"nvml{name}")(*arguments))


class _FirstProcessInfo(Structure):
    _fields_ = (("pid", c_uint), ("usedGpuMemory", c_ulonglong))


read = _Getters()


class Reader:
    """Use it in a `with` block, which may be nested. While it is open, no GPU can be reset."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._depth = 0
        self._models: dict[tuple[str, bool], GpuModel] = {}
        self._indices: dict[str, int] = {}

    def __enter__(self) -> None:
        if not self._depth:
            with typed_errors("start"):
                pynvml.nvmlInit()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def snapshot(self, *, with_instances: bool = True) -> Snapshot:
        gpus, lost = [], []
        with self, typed_errors("list the GPUs"):
            for index in range(read.DeviceGetCount()):
                try:
                    gpus.append(self._gpu_at(index, with_instances))
                except GpuLost as error:
                    lost.append((index, error.cause))
            return Snapshot(read.SystemGetDriverVersion(), tuple(gpus), tuple(lost))

    def gpu(self, uuid: str) -> Gpu:
        """Read one GPU afresh."""
        with self:
            return self._gpu_at(self.index_of(uuid))

    def index_of(self, uuid: str) -> int:
        if uuid not in self._indices:
            self.snapshot(with_instances=False)
        if uuid not in self._indices:
            raise GpuLost("this node has no such GPU", where=uuid, remedy="See `nvidia-smi -L` on the node.")
        return self._indices[uuid]

    def _gpu_at(self, index: int, with_instances: bool = True) -> Gpu:
        with typed_errors("read it", f"GPU {index}"):
            handle = read.DeviceGetHandleByIndex(index)
            uuid, name, pci = read.DeviceGetUUID(handle), read.DeviceGetName(handle), read.DeviceGetPciInfo(handle)
            self._indices[uuid] = index
            mode = optional(read.DeviceGetMigMode, handle)
            enabled, pending = map(bool, mode or (0, 0))
            if (uuid, enabled) not in self._models:
                self._models[uuid, enabled] = _model(handle, name, pci.pciDeviceId, capable=mode is not None)
            model = self._models[uuid, enabled]
            minor = optional(read.DeviceGetMinorNumber, handle)
            architecture = optional(read.DeviceGetArchitecture, handle)
            domain, _, address = pci.busId.lower().partition(":")
            return Gpu(
                index=index,
                uuid=uuid,
                pci_address=f"{int(domain, 16):04x}:{address}",
                pci_device_id=pci.pciDeviceId,
                pci_subsystem_id=pci.pciSubSystemId,
                minor=index if minor is None else minor,
                name=name,
                model=model,
                mig_capable=mode is not None,
                mig_enabled=enabled,
                mig_pending=pending,
                instances=self._settled_instances(handle, model) if enabled and with_instances else (),
                processes=() if enabled else self._processes(handle),
                resets_for_mode=architecture == pynvml.NVML_DEVICE_ARCH_AMPERE or model.key.startswith(("A30", "A100")),
                passthrough=optional(read.DeviceGetVirtualizationMode, handle)
                == pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
            )

    def _settled_instances(self, handle: Any, model: GpuModel) -> tuple[Instance, ...]:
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
            for instance in instance_handles(handle, profile.id)
        ]
        return tuple(sorted(instances, key=lambda instance: instance.placement.start))

    def _instance(self, parent: Any, handle: Any, profile: Profile, by_ids: dict[tuple[int, int], Any]) -> Instance:
        info = read.GpuInstanceGetInfo(handle)
        kinds = device_profiles(handle, profile.compute_slices)
        devices = []
        ids = sorted(device_id for instance_id, device_id in by_ids if instance_id == info.id)
        for size, _, details in device_handles(handle, kinds, ids):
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
            for span in optional(_placements, read.GpuInstanceGetComputeInstancePossiblePlacements, handle, kind.id)
            or ()
        ]
        return Instance(Placement(profile, info.placement.start), info.id, tuple(devices), tuple(spans))

    def _processes(self, handle: Any, parent: Any = None, ids: tuple[int, int] = (0, 0)) -> tuple[Process, ...]:
        """Where a MIG device lists none of its own, its `parent` does, by their instances' `ids`."""
        pids: set[int] = set()
        for kind in ("Compute", "Graphics"):
            listed = _running(kind, handle)
            if listed is None and parent is not None:
                listed = [process for process in _running(kind, parent) or () if _may_run_on(process, ids)]
            pids.update(process.pid for process in listed or ())
        return tuple(Process(pid, self._process_name(pid)) for pid in sorted(pids))

    def _process_name(self, pid: int) -> str:
        with suppress(OSError):
            return self.host.path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            # A process may have put its arguments, and so a secret, in its name.
            return PurePosixPath(read.SystemGetProcessName(pid).partition(" ")[0]).name
        return "unknown"


_previewed: list[tuple[Host, Snapshot]] = []


def observe(host: Host) -> Snapshot:
    """Read every GPU. Resources that share one read-only Host object share one reading."""
    if isinstance(host, ForeseenHost):
        return host.snapshot
    if _previewed and _previewed[0][0] is host:
        return _previewed[0][1]
    snapshot = Reader(host).snapshot()
    if host.read_only:
        _previewed[:] = [(host, snapshot)]
    return snapshot


def identify(host: Host) -> Snapshot:
    """Tell which GPUs there are. This needs no lock: it skips the instances, which another run may be changing."""
    return observe(host) if host.read_only else Reader(host).snapshot(with_instances=False)


def optional(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a query's answer, or None where this card or driver has none."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if code_of(error) in ABSENT:
            return None
        raise


def instance_profile(handle: Any, enum: int) -> Any:
    # Only the first version, which has no name, works on old drivers.
    query = read.DeviceGetGpuInstanceProfileInfo
    return optional(query, handle, enum) or optional(query, handle, enum, 1)


def instance_handles(handle: Any, profile_id: int) -> list[Any]:
    return _listing(read.DeviceGetGpuInstances, handle, profile_id, pynvml.c_nvmlGpuInstance_t)


def device_profiles(instance: Any, compute_slices: int) -> list[Any]:
    query = read.GpuInstanceGetComputeInstanceProfileInfo
    enums = [enum for enum, size in enumerate(DEVICE_ENUMS) if size <= compute_slices]
    found = (optional(query, instance, enum, 0) or optional(query, instance, enum, 0, 1) for enum in enums)
    return list({kind.id: kind for kind in found if kind is not None}.values())


def device_handles(instance: Any, kinds: list[Any], ids: Sequence[int]) -> list[tuple[int, Any, Any]]:
    """Return the compute slices, handle and details of each compute instance, by id.

    `ids` are those of the instance's MIG devices, sorted. They go in turn to handles that tell no details.
    """
    handles = [
        (kind.sliceCount, device)
        for kind in kinds
        for device in _listing(read.GpuInstanceGetComputeInstances, instance, kind.id, pynvml.c_nvmlComputeInstance_t)
    ]
    # The largest are made first, and so have the lowest ids.
    handles.sort(key=lambda each: -each[0])
    found = [
        (size, device, _device_details(device, ids[position : position + 1]))
        for position, (size, device) in enumerate(handles)
    ]
    return sorted(found, key=lambda each: each[2].id)


def _device_details(device: Any, presumed_id: Sequence[int]) -> Any:
    with _unless_missing():
        return read.ComputeInstanceGetInfo(device)
    details = pynvml.c_nvmlComputeInstanceInfo_t()
    with _unless_missing():
        # It fills in all but the placement.
        read.first_version("ComputeInstanceGetInfo", device, byref(details))
        return details
    if not presumed_id:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    details.id = presumed_id[0]
    return details


def _unless_missing() -> AbstractContextManager[None]:
    return suppress(pynvml.nvmlExceptionClass(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND))


def _running(kind: str, handle: Any) -> list[Any] | None:
    """None where the driver cannot tell."""
    # Drivers before branch 510 lack the third version, and the first MIG drivers the second.
    for version in (3, 2):
        processes = optional(getattr(read, f"DeviceGet{kind}RunningProcesses_v{version}"), handle)
        if processes is not None:
            return list(processes)
    found: list[Any] | None = optional(_running_by_first_version, kind, handle)
    return found


def _running_by_first_version(kind: str, handle: Any) -> list[Any]:
    # Twice the room that is offered, because some drivers write the later, longer records here.
    array, count = (_FirstProcessInfo * (2 * MAX_PROCESSES))(), c_uint(MAX_PROCESSES)
    read.first_version(f"DeviceGet{kind}RunningProcesses", handle, byref(count), array)
    return list(array[: count.value])


def _may_run_on(process: Any, ids: tuple[int, int]) -> bool:
    return isinstance(process, _FirstProcessInfo) or (process.gpuInstanceId, process.computeInstanceId) == ids


def _listing(query: Callable[..., Any], handle: Any, profile_id: int, element: Any) -> list[Any]:
    array, count = (element * LISTING_SIZE)(), c_uint(LISTING_SIZE)
    query(handle, profile_id, array, byref(count))
    return list(array[: count.value])


def _placements(query: Callable[..., Any], handle: Any, profile_id: int) -> list[Any]:
    # A compute instance's placement has the same two fields.
    return _listing(query, handle, profile_id, pynvml.c_nvmlGpuInstancePlacement_t)


def _instance_placements(handle: Any, profile_id: int) -> list[Any]:
    with _unless_missing():
        return _placements(read.DeviceGetGpuInstancePossiblePlacements, handle, profile_id)
    return _placements(partial(read.first_version, "DeviceGetGpuInstancePossiblePlacements"), handle, profile_id)


def _model(handle: Any, name: str, pci_device_id: int, *, capable: bool) -> GpuModel:
    known = MODELS_BY_PCI_ID.get(pci_device_id)
    memory = optional(read.DeviceGetMemoryInfo, handle)
    total_mib = memory.total // 2**20 if memory else 0
    if not capable:
        return GpuModel(name, total_mib, ())
    documented = {profile.enum: profile for profile in known.profiles} if known else {}
    infos = {enum: info for enum in INSTANCE_ENUMS if (info := instance_profile(handle, enum)) is not None}
    total_mib = total_mib or max((info.memorySizeMB for info in infos.values()), default=0)
    profiles = []
    for enum, info in infos.items():
        places = optional(_instance_placements, handle, info.id)
        if not places:
            continue
        fallback = derived_name(enum, info.sliceCount, info.memorySizeMB, total_mib)
        profile = Profile(
            name=getattr(info, "name", "").removeprefix("MIG ")
            or (documented[enum].name if enum in documented else fallback),
            enum=enum,
            id=info.id,
            compute_slices=info.sliceCount,
            memory_slices=places[0].size,
            starts=tuple(sorted(place.start for place in places)),
            max_count=info.instanceCount,
            memory_mib=info.memorySizeMB,
        )
        # The A30's driver is known to miscount.
        miscounts = known is MODELS["A30"] and enum in documented
        profiles.append(replace(profile, max_count=documented[enum].max_count) if miscounts else profile)
    # Drivers up to branch 535 list no profiles while MIG is off.
    return GpuModel(known.key if known else name, total_mib, tuple(profiles or documented.values()))
