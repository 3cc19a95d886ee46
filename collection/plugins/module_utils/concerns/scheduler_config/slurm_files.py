"""Whether a gres.conf is this node's alone, and whether slurmd reads it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from ...core.errors import NodeFault
from ...core.host import Host
from ...system.running import find_daemon

GRES_CONF = "gres.conf"
DEFAULT_FOLDER = "/etc/slurm"
# Where slurmd links the files that it fetches from the controller.
FETCHED_FOLDER = "/run/slurm/conf"
OPTION_FILES = ("/etc/default/slurmd", "/etc/sysconfig/slurmd")
OWN_FILE = "/etc/slurm-node/gpus.conf"
WRITER = "# For the node of "
INCLUDE_MUST_EXIST = "First make an empty file at that path on Slurm's controller, and on any node that lacks one."
NETWORK_FILESYSTEMS = re.compile(
    r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|wekafs|panfs|pvfs2|afs|gfs2|ocfs2|fuse\.(glusterfs|ceph-fuse|sshfs)"
)


@dataclass(frozen=True)
class SlurmdConfig:
    folder: str
    is_configless: bool = False

    @property
    def gres_conf(self) -> str:
        return f"{self.folder}/{GRES_CONF}"


def writer_of(text: str | None) -> str:
    """Return the GPU by which a file names the node that wrote it."""
    found = re.search(rf"^{WRITER}(\S+)", text or "", re.MULTILINE)
    return found[1] if found else ""


def without_writer(text: str) -> str:
    return re.sub(rf"(?m)^{WRITER}.*\n", "", text)


def require_own(host: Host, path: str, text: str | None, own_gpus: Collection[str]) -> None:
    """The file has no NodeName=, so it is right only if it is one node's, and it is of use only if slurmd reads it."""
    slurmd, cause = _find_config(host), ""
    remedy = (
        f"Set `path` to a file on the node's own disk, such as {OWN_FILE}, and run again."
        f" Then put `Include {OWN_FILE}` in the cluster's {GRES_CONF}. {INCLUDE_MUST_EXIST}"
    )
    if writer_of(text) not in ("", *own_gpus):
        cause = f"it was written for another node, which has {writer_of(text)}, so its folder seems to be shared"
        remedy += " If the file is only a copy, remove it instead."
    elif filesystem := _network_filesystem(host, path):
        cause = f"it is on a shared filesystem ({filesystem}), where each node would overwrite the others' devices"
    elif slurmd and slurmd.is_configless and path == f"{DEFAULT_FOLDER}/{GRES_CONF}" and not _reads(host, slurmd, path):
        cause = f"slurmd is configless: it takes {GRES_CONF} from the controller, and would never read this file"
    if cause:
        raise NodeFault(cause, where=path, remedy=remedy)


def why_unread(host: Host, path: str) -> str:
    """Return an empty text if slurmd reads the file, or if Slurm is not set up on the node yet."""
    slurmd = _find_config(host)
    if slurmd is None or _reads(host, slurmd, path):
        return ""
    source = f"the controller's {GRES_CONF}. {INCLUDE_MUST_EXIST}" if slurmd.is_configless else f"{slurmd.gres_conf}."
    return f"slurmd does not read {path}. Put `Include {path}` in {source}"


def is_only_source(host: Host, path: str) -> bool:
    """Whether the GPUs that slurmd has are those in this file."""
    slurmd = _find_config(host)
    if slurmd is None:
        return True
    others = set(_gres_files(host, slurmd).values()) - {host.read(path)}
    return _reads(host, slurmd, path) and not any(re.search(r"(?im)^[^#\n]*\bName=gpu\b", text) for text in others)


def _find_config(host: Host) -> SlurmdConfig | None:
    """Look where slurmd does, in its order."""
    running = find_daemon(host, "slurmd", "slurmd-wlm")
    saved = re.sub(r"(?m)^\s*#.*", "", "\n".join(host.read_leniently(path) or "" for path in OPTION_FILES))
    options = " ".join((*running.arguments, *running.environment)) if running and running.arguments else saved
    if "--conf-server" in options:
        return SlurmdConfig(FETCHED_FOLDER, is_configless=True)
    if given := re.search(r"""(?:(?<![\w-])-f\s*|\bSLURM_CONF=["']?)(/[^\s"']+)""", options):
        return SlurmdConfig(posixpath.dirname(given[1]))
    if host.exists(f"{DEFAULT_FOLDER}/slurm.conf"):
        return SlurmdConfig(DEFAULT_FOLDER)
    # With neither a file nor an option, slurmd finds the controller through DNS.
    return SlurmdConfig(FETCHED_FOLDER, is_configless=True) if host.exists(f"{FETCHED_FOLDER}/slurm.conf") else None


def _reads(host: Host, slurmd: SlurmdConfig, path: str) -> bool:
    """Texts are compared too, because either path may be a link."""
    files, text = _gres_files(host, slurmd), host.read(path)
    return path in files or (text is not None and text in files.values())


def _gres_files(host: Host, slurmd: SlurmdConfig) -> dict[str, str]:
    """Return the texts of slurmd's gres.conf and of all that it includes, by path. Slurm expands no wildcards."""
    files: dict[str, str] = {}
    pending = [slurmd.gres_conf]
    while pending:
        if (path := pending.pop()) not in files:
            files[path] = host.read_leniently(path) or ""
            included = re.findall(r"(?im)^\s*include\s+([^\s#]+)", files[path])
            pending += (posixpath.normpath(posixpath.join(slurmd.folder, name)) for name in included)
    return files


def _network_filesystem(host: Host, path: str) -> str:
    """A file with another name may be one of a set with a name for each node. A network root is one node's own."""
    real = host.path(path).resolve()
    if real.name != GRES_CONF or not real.is_relative_to(host.root.resolve()):
        return ""
    on_node = "/" / PurePosixPath(real.relative_to(host.root.resolve()))
    mounts = re.findall(r"(?m)^(?:\S+ ){4}(\S+) .* - (\S+) ", host.read_leniently("/proc/self/mountinfo") or "")
    above = {point: kind for point, kind in mounts if on_node.is_relative_to(point)}
    nearest = max(above, key=len, default="/")
    return above[nearest] if nearest != "/" and NETWORK_FILESYSTEMS.fullmatch(above[nearest]) else ""
