"""Stands in for NVIDIA's hook: opens the devices to a container's cgroup without telling systemd.

The hook extends the cgroup's eBPF device filters. This detaches them, which systemd undoes in just the same way.
"""

import ctypes
import os
import struct
import sys

SYS_BPF = 321
PROG_DETACH, PROG_GET_FD_BY_ID, PROG_QUERY = 9, 13, 16
CGROUP_DEVICE = 6


def bpf(command, layout, *fields):
    attributes = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result = ctypes.CDLL(None, use_errno=True).syscall(SYS_BPF, command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


cgroup = os.open(sys.argv[1], os.O_DIRECTORY)
filters = (ctypes.c_uint32 * 16)()
bpf(PROG_QUERY, "IIIIQI", cgroup, CGROUP_DEVICE, 0, 0, ctypes.addressof(filters), len(filters))
for identity in filter(None, filters):
    bpf(PROG_DETACH, "III", cgroup, bpf(PROG_GET_FD_BY_ID, "I", identity), CGROUP_DEVICE)
