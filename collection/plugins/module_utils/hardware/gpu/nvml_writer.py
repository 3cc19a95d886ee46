"""Changes GPUs through NVML, one instance or mode at a time. Instances are addressed by their placement."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref
from functools import partial
from typing import Any

import pynvml

from ...core.caller import advice
from ...core.errors import FarfleetError, Unsupported
from ...core.host import Host
from . import holders, support
from .model import Gpu, Instance, MigDevice, Placement
from .nvml import InUse, Reader, typed_errors
from .nvml_queries import code_of, device_handles, device_profiles, instance_handles, instance_profile, read

DEFAULT_BUSY_TIMEOUT = 10.0
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 1.0


class Writer(Reader):
    """It cannot be made for a read-only host. A call that fails with IN_USE is retried for `busy_timeout` seconds."""

    def __init__(self, host: Host, busy_timeout: float = DEFAULT_BUSY_TIMEOUT) -> None:
        host.require_writable()
        super().__init__(host)
        self.busy_timeout = busy_timeout

    def set_mode(self, uuid: str, enabled: bool) -> Gpu:
        """Ask for a mode, and return the GPU as read back: the change may still be pending."""
        with self.opened():
            for _ in self.attempts():
                with self._changing(uuid, f"switch MIG {'on' if enabled else 'off'}") as handle:
                    activation = _unless_in_use(partial(pynvml.nvmlDeviceSetMigMode, handle, int(enabled)))
                if activation != pynvml.NVML_ERROR_IN_USE:
                    break
            return self.gpu(uuid)

    def create_instance(self, uuid: str, placement: Placement, sizes: Sequence[int] | None = None) -> None:
        """Make a GPU instance with devices of these `sizes`; by default, with one that fills it."""
        with self.opened():
            self._create(uuid, str(placement), partial(_create_instance, placement))
            for size in (placement.profile.compute_slices,) if sizes is None else sizes:
                self._create(uuid, str(placement), partial(_create_device, placement, size))

    def create_device(self, uuid: str, placement: Placement, size: int) -> None:
        self._create(uuid, f"a device in {placement}", partial(_create_device, placement, size))

    def destroy_instance(self, uuid: str, placement: Placement) -> None:
        """Destroy a GPU instance and its devices, unless a process uses any of them."""
        with self.opened():
            existing = self.instance(uuid, placement).devices
            self._destroy_devices(uuid, placement, existing, existing)
            self._destroy(uuid, placement, (), pynvml.nvmlGpuInstanceDestroy)

    def destroy_device(self, uuid: str, placement: Placement, device: MigDevice) -> None:
        with self.opened():
            existing = self.instance(uuid, placement).devices
            self._destroy_devices(uuid, placement, existing, [each for each in existing if each.id == device.id])

    def instance(self, uuid: str, placement: Placement) -> Instance:
        """Read one instance afresh, with its devices' UUIDs and processes."""
        for instance in self.gpu(uuid).instances:
            if instance.placement.identity == placement.identity:
                return instance
        raise _vanished(placement)

    def attempts(self) -> Iterator[None]:
        """Yield at once, and then after ever longer pauses until `busy_timeout` is up."""
        deadline, pause = time.monotonic() + self.busy_timeout, FIRST_PAUSE
        yield
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, LONGEST_PAUSE)
            yield

    def _create(self, uuid: str, what: str, create: Callable[[Any], None]) -> None:
        """The driver refuses a card's first instance while any program still has a channel to the whole card."""
        with self.opened():
            for _ in self.attempts():
                with self._changing(uuid, f"create {what}") as handle:
                    if _unless_in_use(partial(create, handle)) != pynvml.NVML_ERROR_IN_USE:
                        return
            raise self._held(
                uuid, f"{what} could not be made, as the GPU was still in use after {self.busy_timeout:g} s"
            )

    def _destroy_devices(
        self, uuid: str, placement: Placement, existing: Sequence[MigDevice], devices: Sequence[MigDevice]
    ) -> None:
        self._require_idle(uuid, placement, devices)
        ids = [each.id for each in existing if each.id is not None]
        for device in devices:
            self._destroy(uuid, placement, devices, partial(_destroy_device, placement, device, ids))
            ids = [each for each in ids if each != device.id]

    def _destroy(
        self, uuid: str, placement: Placement, devices: Sequence[MigDevice], destroy: Callable[[Any], object]
    ) -> None:
        device_ids = {device.id for device in devices}
        for _ in self.attempts():
            with self._changing(uuid, f"destroy {placement}") as handle:
                if _unless_in_use(partial(destroy, _instance_handle(handle, placement))) != pynvml.NVML_ERROR_IN_USE:
                    return
            # Retry only for monitoring tools, which let go soon. A job that has just started keeps its instance.
            existing = self.instance(uuid, placement).devices
            self._require_idle(uuid, placement, [device for device in existing if device.id in device_ids])
        raise self._held(
            uuid, f"{placement} was still in use after {self.busy_timeout:g} s, with no process listed on it"
        )

    def _held(self, uuid: str, cause: str) -> InUse:
        gpu = self.gpu(uuid)
        return InUse(
            f"{cause}; {holders.describe(self.host, gpu)}",
            where=str(gpu),
            remedy=advice(
                playbook="List monitoring services such as nvidia-dcgm in `pause_services`, or raise `busy_timeout`.",
                command="Stop monitoring services such as nvidia-dcgm while the command runs.",
            ),
        )

    def _require_idle(self, uuid: str, placement: Placement, devices: Sequence[MigDevice]) -> None:
        processes = [str(process) for device in devices for process in device.processes]
        if processes:
            raise InUse(
                f"{placement} has come into use by {', '.join(processes)}, so it was not destroyed",
                where=f"GPU {self.index_of(uuid)}",
                remedy="Let that work finish and run again.",
            )

    @contextmanager
    def _changing(self, uuid: str, doing: str) -> Iterator[Any]:
        with self.opened():
            index = self.index_of(uuid)
            with typed_errors(doing, f"GPU {index}"):
                try:
                    yield read.DeviceGetHandleByIndex(index)
                except pynvml.nvmlExceptionClass(pynvml.NVML_ERROR_NOT_SUPPORTED) as error:
                    gpu = self.gpu(uuid)
                    cause = f"NVML could not {doing}: {error}"
                    raise Unsupported(cause, where=str(gpu), remedy=support.remedy(gpu)) from error


def _unless_in_use(call: Callable[[], object]) -> object:
    try:
        return call()
    except pynvml.NVMLError as error:
        if code_of(error) != pynvml.NVML_ERROR_IN_USE:
            raise
        return code_of(error)


def _profile_id(handle: Any, placement: Placement) -> int:
    """Ask the driver: the placement may come from the catalogue, or from a plan made under another driver."""
    info = instance_profile(handle, placement.profile.enum)
    if info is None and not read.DeviceGetMigMode(handle)[0]:
        raise FarfleetError("MIG has been switched off", remedy="Check whether another program manages MIG too.")
    if info is None:
        raise Unsupported(f"this driver does not offer {placement.profile.name}", remedy="Upgrade the NVIDIA driver.")
    return int(info.id)


def _instance_handle(handle: Any, placement: Placement) -> Any:
    for instance in instance_handles(handle, _profile_id(handle, placement)):
        if read.GpuInstanceGetInfo(instance).placement.start == placement.start:
            return instance
    raise _vanished(placement)


def _create_instance(placement: Placement, handle: Any) -> None:
    place = pynvml.c_nvmlGpuInstancePlacement_t(placement.start, placement.profile.memory_slices)
    pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(handle, _profile_id(handle, placement), byref(place))


def _create_device(placement: Placement, size: int, handle: Any) -> None:
    instance = _instance_handle(handle, placement)
    kinds = [kind for kind in device_profiles(instance, size) if kind.sliceCount == size]
    if not kinds:
        name = placement.profile.device_name(size)
        raise Unsupported(f"this driver does not offer {name}", remedy="See `nvidia-smi mig -lcip` for what it has.")
    # Hopper has two one-slice kinds, and only the larger fills an instance with double memory.
    is_whole = size == placement.profile.compute_slices
    kind = max(kinds, key=lambda each: each.multiprocessorCount) if is_whole else kinds[0]
    pynvml.nvmlGpuInstanceCreateComputeInstance(instance, kind.id)


def _destroy_device(placement: Placement, device: MigDevice, ids: Sequence[int], instance: Any) -> None:
    kinds = device_profiles(instance, placement.profile.compute_slices)
    for _, handle, details in device_handles(instance, kinds, ids):
        if details.id == device.id:
            pynvml.nvmlComputeInstanceDestroy(handle)


def _vanished(placement: Placement) -> FarfleetError:
    return FarfleetError(f"{placement} is no longer there", remedy="Check whether another program manages MIG too.")
