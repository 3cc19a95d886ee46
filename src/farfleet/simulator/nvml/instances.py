"""Queries about profiles, GPU instances and compute instances."""

from __future__ import annotations

from typing import Any

from .. import driver
from ..codes import Code, Refusal
from ..models import Profile, profiles
from ..state import Gpu, State
from . import abi
from .abi import exports, fill, number, pointee, put, put_handle

# Earlier branches answer no profile query while MIG is off, and know fewer profile enums.
MODERN_BRANCH = 550
ENUMS, EARLIER_ENUMS, COMPUTE_ENUMS = 17, 10, 8


def _gpu_with_profiles(state: State, handle: Any) -> Gpu:
    gpu = abi.device(state, handle)
    driver.require_mig_support(gpu)
    if not gpu["mode"] and driver.branch(state) < MODERN_BRANCH:
        raise Refusal(Code.NOT_SUPPORTED)
    return gpu


def _privileged_profile(state: State, handle: Any, profile_id: Any) -> tuple[Gpu, Profile]:
    gpu = _gpu_with_profiles(state, handle)
    driver.require_privilege(state)
    return gpu, driver.profile_by_id(gpu, number(profile_id))


def _put_profile(out: Any, gpu: Gpu, profile: Profile) -> None:
    abi.check_version(pointee(out), 2)
    fill(
        pointee(out),
        id=profile.shape.id,
        sliceCount=profile.shape.slices,
        instanceCount=profile.shape.limit,
        multiprocessorCount=profile.multiprocessors,
        memorySizeMB=profile.memory_mib,
        name=f"MIG {driver.spelling(gpu, profile)}".encode(),
        **{engine[0].lower() + engine[1:]: amount for engine, amount in profile.engines().items()},
    )


@exports("nvmlDeviceGetGpuInstanceProfileInfo")
@exports("nvmlDeviceGetGpuInstanceProfileInfoV", since=510)
def profile_info(state: State, handle: Any, enum: Any, out: Any) -> None:
    gpu, wanted = _gpu_with_profiles(state, handle), number(enum)
    if not 0 <= wanted < (ENUMS if driver.branch(state) >= MODERN_BRANCH else EARLIER_ENUMS):
        raise Refusal(Code.INVALID_ARGUMENT)
    for profile in profiles(gpu["model"]).values():
        if profile.shape.enum == wanted:
            return _put_profile(out, gpu, profile)
    raise Refusal(Code.NOT_SUPPORTED)


@exports("nvmlDeviceGetGpuInstanceProfileInfoByIdV", since=580)
def profile_info_by_id(state: State, handle: Any, profile_id: Any, out: Any) -> None:
    gpu = _gpu_with_profiles(state, handle)
    _put_profile(out, gpu, driver.profile_by_id(gpu, number(profile_id)))


@exports("nvmlDeviceGetGpuInstancePossiblePlacements")
@exports("nvmlDeviceGetGpuInstancePossiblePlacements_v2", since=460)
def placements(state: State, handle: Any, profile_id: Any, array: Any, count: Any) -> None:
    shape = _privileged_profile(state, handle, profile_id)[1].shape
    abi.put_placements(array, count, shape.starts, shape.span)


@exports("nvmlDeviceGetGpuInstanceRemainingCapacity")
def capacity(state: State, handle: Any, profile_id: Any, out: Any) -> None:
    put(out, driver.remaining_capacity(*_privileged_profile(state, handle, profile_id)))


@exports("nvmlDeviceGetGpuInstances")
def instances(state: State, handle: Any, profile_id: Any, array: Any, count: Any) -> None:
    gpu, profile = _privileged_profile(state, handle, profile_id)
    found = [instance for instance in gpu["instances"] if instance["profile"] == profile.shape.id]
    slots = pointee(array)
    for position, instance in enumerate(sorted(found, key=lambda instance: instance["id"])):
        put_handle(slots[position], abi.GPU_INSTANCE, gpu, instance["serial"])
    put(count, len(found))


@exports("nvmlDeviceGetGpuInstanceById")
def instance_by_id(state: State, handle: Any, instance_id: Any, out: Any) -> None:
    gpu = abi.device(state, handle)
    if not gpu["mode"]:
        raise Refusal(Code.NOT_SUPPORTED)
    driver.require_privilege(state)
    for instance in gpu["instances"]:
        if instance["id"] == number(instance_id):
            return put_handle(pointee(out), abi.GPU_INSTANCE, gpu, instance["serial"])
    raise Refusal(Code.NOT_FOUND)


@exports("nvmlGpuInstanceGetInfo")
def instance_info(state: State, handle: Any, out: Any) -> None:
    gpu, instance = abi.gpu_instance(state, handle)
    info = pointee(out)
    put_handle(info.device, abi.DEVICE, gpu, gpu["serial"])
    fill(info, id=instance["id"], profileId=instance["profile"])
    fill(info.placement, start=instance["start"], size=driver.profile_of(gpu, instance).shape.span)


@exports("nvmlGpuInstanceGetComputeInstanceProfileInfo")
@exports("nvmlGpuInstanceGetComputeInstanceProfileInfoV", since=510)
def compute_profile_info(state: State, handle: Any, enum: Any, engine_profile: Any, out: Any) -> None:
    gpu, instance = abi.gpu_instance(state, handle)
    if not 0 <= number(enum) < COMPUTE_ENUMS or number(engine_profile):
        raise Refusal(Code.INVALID_ARGUMENT)
    profile = driver.profile_of(gpu, instance)
    part = profile.compute_profiles.get(number(enum))
    if part is None:
        raise Refusal(Code.NOT_SUPPORTED)
    abi.check_version(pointee(out), 2)
    fill(
        pointee(out),
        id=part.id,
        sliceCount=part.slices,
        instanceCount=len(part.starts),
        multiprocessorCount=part.multiprocessors,
        name=f"MIG {profile.device_name(part.id, driver.spelling(gpu, profile))}".encode(),
        **{f"shared{engine}": amount for engine, amount in profile.engines().items()},
    )


@exports("nvmlGpuInstanceGetComputeInstancePossiblePlacements", since=525)
def compute_placements(state: State, handle: Any, profile_id: Any, array: Any, count: Any) -> None:
    part = driver.compute_profile(*abi.gpu_instance(state, handle), number(profile_id))
    abi.put_placements(array, count, part.starts, part.span)


@exports("nvmlGpuInstanceGetComputeInstanceRemainingCapacity")
def compute_capacity(state: State, handle: Any, profile_id: Any, out: Any) -> None:
    gpu, instance = abi.gpu_instance(state, handle)
    part = driver.compute_profile(gpu, instance, number(profile_id))
    put(out, len(driver.free_compute_starts(gpu, instance, part)))


@exports("nvmlGpuInstanceGetComputeInstances")
def computes(state: State, handle: Any, profile_id: Any, array: Any, count: Any) -> None:
    gpu, instance = abi.gpu_instance(state, handle)
    part = driver.compute_profile(gpu, instance, number(profile_id))
    found = [compute for compute in instance["computes"] if compute["profile"] == part.id]
    slots = pointee(array)
    for position, compute in enumerate(found):
        put_handle(slots[position], abi.COMPUTE_INSTANCE, gpu, compute["serial"])
    put(count, len(found))


@exports("nvmlGpuInstanceGetComputeInstanceById")
def compute_by_id(state: State, handle: Any, compute_id: Any, out: Any) -> None:
    gpu, instance = abi.gpu_instance(state, handle)
    for compute in instance["computes"]:
        if compute["id"] == number(compute_id):
            return put_handle(pointee(out), abi.COMPUTE_INSTANCE, gpu, compute["serial"])
    raise Refusal(Code.NOT_FOUND)


@exports("nvmlComputeInstanceGetInfo")
@exports("nvmlComputeInstanceGetInfo_v2", since=460)
def compute_info(state: State, handle: Any, out: Any) -> None:
    gpu, instance, compute = abi.compute_instance(state, handle)
    info = pointee(out)
    put_handle(info.device, abi.DEVICE, gpu, gpu["serial"])
    put_handle(info.gpuInstance, abi.GPU_INSTANCE, gpu, instance["serial"])
    fill(info, id=compute["id"], profileId=compute["profile"])
    fill(info.placement, start=compute["start"], size=driver.compute_profile(gpu, instance, compute["profile"]).span)
