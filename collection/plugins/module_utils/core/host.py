"""A node's files and programs, beneath FARFLEET_ROOT."""

from __future__ import annotations

import errno
import fcntl
import os
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from .caller import advice
from .declared_hardware import DeclaredHardware
from .errors import FarfleetError, Locked, Unsupported
from .waiting import wait_for

LOCK_FILE = "/run/farfleet/converge.lock"
MEMORY_DIR = "/dev/shm"
COMMAND_TIMEOUT = 60.0
LOCK_POLL = 0.1
FILESYSTEM_ROOT = Path("/")
# Links in these are left to the kernel: they are relative, or special like /proc/PID/root.
KERNEL_DIRS = ("/proc/", "/sys/")
MAX_LINKS = 40
# Given to the programs that farfleet runs, so that the modes of their files do not depend on who started the run.
PROGRAM_UMASK = 0o022
SYSTEM_PROGRAM_DIRS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")

Reading = TypeVar("Reading")


class ReadOnlyViolation(RuntimeError):
    """A bug: something tried to change a node that was opened for a preview."""


@dataclass(frozen=True)
class Host:
    """Paths given to its methods are as the node sees them, such as /etc/docker/daemon.json."""

    root: Path
    read_only: bool
    # Where the operator says that NVIDIA's driver is installed. See hardware/gpu/driver.py.
    driver_root: str | None = None
    # The cards that the operator says the node has. See hardware/gpu/census.py.
    hardware: DeclaredHardware | None = None
    # What a read-only Host remembers or assumes, by the function that reads it.
    _readings: dict[Callable[[Host], Any], Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def local(
        cls, *, read_only: bool, driver_root: str | None = None, hardware: DeclaredHardware | None = None
    ) -> Host:
        return cls(Path(os.environ.get("FARFLEET_ROOT") or "/"), read_only, driver_root, hardware)

    def assuming(self, readings: Mapping[Callable[[Host], Any], Any]) -> Host:
        """Return a read-only Host on which `reading` gives these answers, to preview a node as it will be."""
        host = replace(self, read_only=True)
        host._readings.update(readings)
        return host

    def reading(self, read: Callable[[Host], Reading], *, remember: bool = False) -> Reading:
        """Return `read(self)`, unless an answer is assumed or remembered. Only a read-only Host remembers."""
        found: Reading = self._readings[read] if read in self._readings else read(self)
        if remember and self.read_only:
            self._readings[read] = found
        return found

    def path(self, node_path: str) -> Path:
        """Links in the folders, such as /var/run, are resolved beneath the root. The last part is not resolved."""
        relative = Path(node_path.lstrip("/"))
        if self.root == FILESYSTEM_ROOT or node_path.startswith(KERNEL_DIRS):
            return self.root / relative
        return self._followed(relative.parent) / relative.name

    def _followed(self, relative: Path) -> Path:
        """Resolve links as the node would."""
        # In plain text, since this runs for every path and pathlib is several times slower.
        root = found = str(self.root)
        pending, links = list(relative.parts), 0
        while pending:
            name = pending.pop(0)
            if name == "..":
                found = found if found == root else os.path.dirname(found)
            elif not os.path.islink(f"{found}/{name}"):
                found = f"{found}/{name}"
            elif (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), f"/{relative}")
            else:
                target = Path(os.readlink(f"{found}/{name}"))
                if target.is_absolute():
                    found, target = root, target.relative_to(self.root if self.root in target.parents else "/")
                pending[:0] = target.parts
        return Path(found)

    def _file(self, node_path: str) -> Path:
        """Return the file that a path leads to."""
        path = self.path(node_path)
        is_node_link = self.root != FILESYSTEM_ROOT and not node_path.startswith(KERNEL_DIRS) and os.path.islink(path)
        return self._followed(path.relative_to(self.root)) if is_node_link else path

    def exists(self, node_path: str) -> bool:
        """A link counts only if it leads to something."""
        return os.path.exists(self._file(node_path))

    def read(self, node_path: str) -> str | None:
        """Return a file's text with its own line endings, or None if there is no such file."""
        try:
            return self._file(node_path).read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            return None
        except UnicodeDecodeError as error:
            raise FarfleetError(
                f"byte {error.start} is not UTF-8", where=node_path, remedy="Save the file as UTF-8."
            ) from error

    def read_leniently(self, node_path: str) -> str | None:
        """For another program's file that is only searched, where a comment in Latin-1 must not stop a run."""
        try:
            return self._file(node_path).read_bytes().decode("utf-8-sig", "replace")
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, node_path: str, text: str, *, mode: int = 0o644) -> None:
        """Replace a file atomically. An existing file keeps its mode and owner, and a link its target."""
        self.require_writable()
        write_atomically(self._file(node_path), text.encode(), mode)

    def remove(self, node_path: str) -> None:
        self.require_writable()
        self.path(node_path).unlink(missing_ok=True)

    def put(self, node_path: str, text: str | None, *, mode: int = 0o644) -> None:
        """Write a file unless it has this text already. None removes it."""
        if text is None:
            self.remove(node_path)
        elif self.read(node_path) != text:
            self.write(node_path, text, mode=mode)

    def has_program(self, name: str) -> bool:
        return shutil.which(name, path=self._search_path()) is not None

    def _search_path(self) -> str:
        """sudo's PATH may lack /usr/local, where containerd's own release installs it."""
        usual = SYSTEM_PROGRAM_DIRS if self.root == FILESYSTEM_ROOT else ()
        return os.pathsep.join([*os.get_exec_path(), *usual])

    def query(
        self,
        argv: Sequence[str],
        *,
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
        environment: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program that changes nothing on the node."""
        command = shlex.join(argv)
        try:
            done = subprocess.run(
                argv,
                check=False,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
                env={**os.environ, **(environment or {}), "LC_ALL": "C", "PATH": self._search_path()},
                umask=PROGRAM_UMASK,
            )
        except FileNotFoundError as error:
            raise Unsupported(f"`{argv[0]}` is not on PATH", remedy="Install it on the node.") from error
        except subprocess.TimeoutExpired as error:
            raise FarfleetError(
                f"`{command}` did not finish in {timeout:g} s",
                remedy="Look on the node, with `ps` and `dmesg`, for what holds it up, and run again.",
            ) from error
        if check and done.returncode:
            raise FarfleetError(
                f"`{command}` exited with {done.returncode}: {(done.stderr or done.stdout).strip()}",
                remedy="See that program's log on the node for the cause, and run again once it is gone.",
            )
        return done

    def run(
        self,
        argv: Sequence[str],
        *,
        check: bool = True,
        timeout: float = COMMAND_TIMEOUT,
        environment: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program that changes the node."""
        self.require_writable()
        return self.query(argv, check=check, timeout=timeout, environment=environment)

    @contextmanager
    def lock(self, timeout: float, node_path: str = LOCK_FILE) -> Iterator[None]:
        """Keep other runs out. The kernel frees the lock if this process is killed."""
        self.require_writable()
        path = self.path(node_path)
        with open(open_or_create(path, os.O_RDWR, 0o600), "r+b", buffering=0) as file:
            if wait_for(lambda: not _try_lock(file.fileno()), timeout, LOCK_POLL):
                raise Locked(
                    f"another farfleet run (pid {path.read_text() or 'unknown'}) is changing this node",
                    where=node_path,
                    remedy=advice(
                        playbook="Let it finish, or raise `lock_timeout`.",
                        command="Let it finish, and give the command again.",
                    ),
                )
            # The pid only improves the message above, so a full disk need not stop the run.
            with suppress(OSError):
                file.truncate()
                file.write(str(os.getpid()).encode())
            yield

    def require_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyViolation("a preview tried to change the node")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a private folder in memory, so that a full disk does not stop a run."""
    in_memory = MEMORY_DIR if os.access(MEMORY_DIR, os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="farfleet-", dir=in_memory)


def make_folders(path: Path, mode: int = 0o755) -> None:
    """Make a folder with this mode and any missing parents with 0755, whatever the umask. Others keep their modes."""
    if path.is_dir():
        return
    make_folders(path.parent)
    try:
        path.mkdir(mode)
    except FileExistsError:
        if not path.is_dir():
            raise
    else:
        # A folder that a group shares passes its set-group-id bit on.
        path.chmod(mode | path.stat().st_mode & stat.S_ISGID)


def open_or_create(path: Path, flags: int, mode: int = 0o644) -> int:
    """Return a file's descriptor. A new file gets this mode, whatever the umask."""
    make_folders(path.parent)
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        return os.open(path, flags)
    os.fchmod(descriptor, mode)
    return descriptor


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Leave either the old content or the new, whenever the process dies or the disk fills."""
    path = path.resolve()
    make_folders(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            # Only root may set the owner. Anyone else becomes the file's owner.
            with suppress(FileNotFoundError, PermissionError):
                existing = path.stat()
                mode = stat.S_IMODE(existing.st_mode)
                os.fchown(descriptor, existing.st_uid, existing.st_gid)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
