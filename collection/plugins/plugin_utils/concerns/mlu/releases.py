"""What each release of Cambricon's device plugin offers, from its source and, where that is closed, its changelog."""

from ....module_utils.concerns.mlu.model import DYNAMIC_SMLU, Version

NEWEST_KNOWN: Version = (2, 0, 23)
PUBLIC = frozenset(
    {(1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 3, 6), (2, 0, 11), *((2, 0, patch) for patch in range(14, 24))}
)

# The first release with each mode, and the first without it.
MODES: dict[str, tuple[Version, Version | None]] = {
    "default": ((1, 1, 0), None),
    # It appeared in 2.0.8; HAMi asks for a plugin above 2.0.9.
    DYNAMIC_SMLU: ((2, 0, 10), None),
    "env-share": ((1, 1, 0), None),
    "mim": ((2, 0, 11), None),
    "topology-aware": ((1, 3, 0), None),
    "sriov": ((1, 1, 0), (2, 0, 11)),
    "mlu-share": ((1, 3, 4), (2, 0, 11)),
    "smlu": ((2, 0, 7), (2, 0, 11)),
    "dynamic-mim": ((2, 0, 7), (2, 0, 11)),
}
# In these the plugin reads and writes Nodes and Pods.
API_MODES = frozenset({DYNAMIC_SMLU, "dynamic-mim", "mlu-share", "topology-aware"})

DEVICE_TYPE_SINCE: Version = (1, 3, 0)
CNMON_PATH_SINCE: Version = (1, 3, 0)
HEALTH_CHECK_SINCE: Version = (2, 0, 3)

# Where the container expects a host folder, the folder, and the first release that does.
HOST_FOLDERS: tuple[tuple[str, str, Version], ...] = (
    ("/var/lib/kubelet/device-plugins", "/var/lib/kubelet/device-plugins", (1, 1, 0)),
    ("/var/lib/kubelet/pod-resources", "/var/lib/kubelet/pod-resources", (2, 0, 0)),
    ("/dev", "/dev", (2, 0, 17)),
    ("/host/usr/lib", "/usr/lib", (2, 0, 19)),
    ("/host/usr/lib64", "/usr/lib64", (2, 0, 21)),
    ("/host/proc", "/proc", (2, 0, 20)),
)


def modes_of(version: Version) -> list[str]:
    return [mode for mode, (first, gone) in MODES.items() if first <= version and (gone is None or version < gone)]
