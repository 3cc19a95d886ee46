"""The pynvml calls that take several lines each."""

from ctypes import byref, c_uint

import pynvml as nvml


def card(index=0):
    return nvml.nvmlDeviceGetHandleByIndex(index)


def code_of(function, *arguments):
    """NVML's return code."""
    try:
        function(*arguments)
    except nvml.NVMLError as error:
        return error.value
    return nvml.NVML_SUCCESS


def profiles(device):
    found = {}
    for enum in range(nvml.NVML_GPU_INSTANCE_PROFILE_COUNT):
        if not code_of(nvml.nvmlDeviceGetGpuInstanceProfileInfo, device, enum):
            info = nvml.nvmlDeviceGetGpuInstanceProfileInfo(device, enum)
            found[info.name.removeprefix("MIG ")] = info
    return found


def placements(device, profile_id):
    count = c_uint()
    nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, profile_id, None, byref(count))
    array = (nvml.c_nvmlGpuInstancePlacement_t * count.value)()
    nvml.nvmlDeviceGetGpuInstancePossiblePlacements(device, profile_id, array, byref(count))
    return [(place.start, place.size) for place in array]


def instances(device, profile_id):
    array, count = (nvml.c_nvmlGpuInstance_t * 8)(), c_uint()
    nvml.nvmlDeviceGetGpuInstances(device, profile_id, array, byref(count))
    return array[: count.value]


def create(device, placement):
    """Make a GPU instance such as 3g.40gb@4."""
    name, start = placement.split("@")
    profile_id = profiles(device)[name].id
    place = nvml.c_nvmlGpuInstancePlacement_t(int(start), placements(device, profile_id)[0][1])
    return nvml.nvmlDeviceCreateGpuInstanceWithPlacement(device, profile_id, byref(place))


def handles(device, uuid):
    """The GPU instance and compute instance behind a MIG UUID."""
    mig = nvml.nvmlDeviceGetHandleByUUID(uuid)
    instance = nvml.nvmlDeviceGetGpuInstanceById(device, nvml.nvmlDeviceGetGpuInstanceId(mig))
    return instance, nvml.nvmlGpuInstanceGetComputeInstanceById(instance, nvml.nvmlDeviceGetComputeInstanceId(mig))
