"""apt and dnf, as far as the toolkit's four packages need them."""

from __future__ import annotations

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ...core.errors import Unsupported
from ...core.host import Host
from .declaration import Toolkit

PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
INSTALL_TIMEOUT = 900.0
HEADER = "# Written by farfleet.\n"


@dataclass(frozen=True)
class PackageManager(ABC):
    # The name that NVIDIA's instructions use. A file of the site's there is used as it is.
    source_file: ClassVar[str]
    # Where the repository's key must be put, unless the manager fetches it.
    key_file: ClassVar[str | None] = None
    pin_file: ClassVar[str | None] = None

    host: Host

    @abstractmethod
    def installed(self) -> dict[str, str]:
        """Return the version of each of the packages that is there, marked if its installation is unfinished."""

    @abstractmethod
    def source(self, toolkit: Toolkit) -> str: ...

    @abstractmethod
    def install(self, versions: Mapping[str, str], *, interrupted: bool) -> None: ...

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None:
        """Fail rather than remove packages that depend on these."""

    def site_lists(self, repository: str) -> bool:
        """apt stops working when one repository is listed twice with different keys."""
        ours = self.host.path(self.source_file)
        files = [path for path in ours.parent.glob("*") if path != ours and path.suffix in (ours.suffix, ".sources")]
        lines = (line for path in files for line in path.read_text("utf-8", "replace").splitlines())
        return any(f"{repository}/stable/" in line.partition("#")[0] for line in lines)

    def pin(self, toolkit: Toolkit) -> str:
        return f"{HEADER}Package: {' '.join(PACKAGES)}\nPin: version {toolkit.version}\nPin-Priority: 1001\n"

    def _ask(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return self.host.query(self._inside(argv), check=False)

    def _run(self, *argv: str, check: bool = True) -> None:
        self.host.run(self._inside(argv), check=check, timeout=INSTALL_TIMEOUT)

    def _inside(self, argv: Sequence[str]) -> Sequence[str]:
        """Packages belong under the node's root, where their scripts must run too."""
        return argv if self.host.root == Path("/") else ["chroot", str(self.host.root), *argv]


class Apt(PackageManager):
    source_file = "/etc/apt/sources.list.d/nvidia-container-toolkit.list"
    key_file = "/usr/share/keyrings/farfleet-nvidia-container-toolkit.asc"
    pin_file = "/etc/apt/preferences.d/farfleet-nvidia-container-toolkit"

    def installed(self) -> dict[str, str]:
        listing = self._ask(
            "dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n", *PACKAGES
        )
        rows = map(str.split, listing.stdout.splitlines())
        return {
            row[1]: row[2] if row[0] == "installed" else f"{row[2]} ({row[0]})"
            for row in rows
            if row[0] not in ("not-installed", "config-files")
        }

    def source(self, toolkit: Toolkit) -> str:
        return f"{HEADER}deb [signed-by={self.key_file}] {toolkit.repository}/stable/deb/$(ARCH) /\n"

    def install(self, versions: Mapping[str, str], *, interrupted: bool) -> None:
        quietly = ("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_MODE=l")
        if interrupted:
            self._run(*quietly, "dpkg", "--configure", "--pending", check=False)
        # An unrelated source may be down. If the toolkit's is, the install reports it.
        self._run("apt-get", "--quiet", "update", check=False)
        self._run(
            *quietly,
            *("apt-get", "--quiet", "--yes", "--allow-downgrades", "--no-remove", "--no-install-recommends"),
            *("-o", "DPkg::Lock::Timeout=120", "-o", "DPkg::Options::=--force-confold", "install"),
            *(f"{name}={version}" for name, version in versions.items()),
        )

    def remove(self, names: Sequence[str]) -> None:
        self._run("dpkg", "--remove", *names)


class Dnf(PackageManager):
    source_file = "/etc/yum.repos.d/nvidia-container-toolkit.repo"

    def installed(self) -> dict[str, str]:
        listing = self._ask("rpm", "--query", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}\n", *PACKAGES)
        return {row[0]: row[1] for row in map(str.split, listing.stdout.splitlines()) if len(row) == 2}

    def source(self, toolkit: Toolkit) -> str:
        """The repository offers only the pinned version, and hides these packages in others."""
        return (
            f"{HEADER}[nvidia-container-toolkit]\nname=NVIDIA Container Toolkit\n"
            f"baseurl={toolkit.repository}/stable/rpm/$basearch\ngpgkey={toolkit.repository}/gpgkey\n"
            "repo_gpgcheck=1\ngpgcheck=0\npriority=1\n"
            f"includepkgs={','.join(f'{name}-{toolkit.version}' for name in PACKAGES)}\n"
        )

    def install(self, versions: Mapping[str, str], *, interrupted: bool) -> None:
        self._run("dnf", "--assumeyes", "--refresh", "install", *map("-".join, versions.items()))

    def remove(self, names: Sequence[str]) -> None:
        self._run("rpm", "--erase", *names)


def package_manager(host: Host) -> PackageManager:
    if host.path("/etc/debian_version").exists():
        return Apt(host)
    if host.path("/etc/dnf").is_dir():
        return Dnf(host)
    raise Unsupported(
        "the node has neither apt nor dnf",
        where="toolkit",
        remedy="Install the toolkit yourself, and leave that key out.",
    )
