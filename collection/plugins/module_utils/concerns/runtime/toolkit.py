"""The NVIDIA Container Toolkit at one version, with its package source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.converge import Resource
from ...core.errors import FarfleetError
from ...core.host import Host
from ...core.steps import Step
from ...core.store import StateFile
from ...system.systemd import Systemd, daemon_reload_step
from .cdi import INSTALL_TOOLKIT
from .declaration import Toolkit
from .packages import HEADER, PACKAGES, package_manager

# Holds `earlier`, the versions that farfleet found, and `installing` while the package manager runs.
RECORD = StateFile("toolkit")
UNFETCHED = "the key, yet to be fetched"
KEY_TIMEOUT = 30.0
MAX_KEY_BYTES = 2**20
KEY_ARMOUR = "-----BEGIN PGP PUBLIC KEY BLOCK-----"


@dataclass(frozen=True)
class Installation:
    versions: Mapping[str, str]
    # farfleet's own files; None for one that is not there.
    files: Mapping[str, str | None]


@dataclass(frozen=True)
class Observed:
    record: dict[str, Any]
    present: Installation
    wanted: Installation
    # Looked up only where packages change.
    exposed_containers: tuple[str, ...] = ()


@dataclass
class PinnedToolkit(Resource[Observed, Step]):
    host: Host
    # None puts back what was there before.
    toolkit: Toolkit | None
    name = "toolkit"

    def observe(self) -> Observed:
        record = RECORD.load(self.host)
        if not (self.toolkit or record):
            return Observed(record, Installation({}, {}), Installation({}, {}))
        present, systemd = self._installation(), Systemd(self.host)
        if self.toolkit:
            wanted = self._pinned(self.toolkit, present)
        else:
            wanted = Installation(record["earlier"], dict.fromkeys(present.files))
        reloads = present.versions != wanted.versions and systemd.present
        return Observed(record, present, wanted, systemd.exposed_containers() if reloads else ())

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[Step]:
        if observed.present.versions != observed.wanted.versions:
            # The packages' own scripts reload systemd.
            step = replace(daemon_reload_step(observed.exposed_containers, Step), target=PACKAGES[0])
            if self.toolkit:
                summary = f"install version {self.toolkit.version}, which reloads systemd"
                return [replace(step, action=INSTALL_TOOLKIT, summary=summary)]
            return [replace(step, action="remove_toolkit", summary="undo its installation, which reloads systemd")]
        if self.toolkit is None:
            return [Step("unpin_toolkit", PACKAGES[0], "stop holding its version")] if observed.record else []
        if observed.present != observed.wanted:
            return [Step("pin_toolkit", PACKAGES[0], f"hold it at version {self.toolkit.version}")]
        return []

    def apply(self, step: Step) -> None:
        observed = self.observe()
        files = {path: self._fetch_key() if text == UNFETCHED else text for path, text in observed.wanted.files.items()}
        record = {"earlier": observed.record.get("earlier", observed.present.versions)}
        RECORD.save(self.host, {**record, "installing": True})
        self._install(Installation(observed.wanted.versions, files), interrupted="installing" in observed.record)
        RECORD.save(self.host, record if self.toolkit else {})

    def restore(self, observed: Observed) -> None:
        if self.toolkit or observed.record:
            self._install(observed.present, interrupted=False)
        RECORD.save(self.host, observed.record)

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        shown = observed.wanted if steps else observed.present
        files = {path: text for path, text in shown.files.items() if text is not None}
        described = {path: text if text.startswith(HEADER) else "the repository's key" for path, text in files.items()}
        return {"packages": dict(shown.versions), **described}

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        return {"toolkit_version": self.toolkit.version} if self.toolkit else {}

    def _pinned(self, toolkit: Toolkit, present: Installation) -> Installation:
        manager = package_manager(self.host)
        source, key = manager.source_file, manager.key_file
        files: dict[str, str | None] = dict.fromkeys(present.files)
        if manager.pin_file:
            files[manager.pin_file] = manager.pin(toolkit)
        if source in files and toolkit.repository and not manager.site_lists(toolkit.repository):
            files[source] = manager.source(toolkit)
            if key:
                same_source = present.files[source] == files[source]
                files[key] = (same_source and present.files[key]) or UNFETCHED
        return Installation(dict.fromkeys(PACKAGES, toolkit.version), files)

    def _installation(self) -> Installation:
        manager = package_manager(self.host)
        paths = manager.key_file, manager.source_file, manager.pin_file
        files = {path: self.host.read(path) for path in paths if path}
        # A source file that the site wrote is left alone.
        if not (files[manager.source_file] or HEADER).startswith(HEADER):
            del files[manager.source_file]
        return Installation(manager.installed(), files)

    def _install(self, target: Installation, *, interrupted: bool) -> None:
        manager = package_manager(self.host)
        for path, text in target.files.items():
            self.host.put(path, text)
        installed = manager.installed()
        if surplus := [name for name in installed if name not in target.versions]:
            manager.remove(surplus)
        if any(installed.get(name) != version for name, version in target.versions.items()):
            manager.install(target.versions, interrupted=interrupted)

    def _fetch_key(self) -> str:
        from urllib.request import build_opener  # Slow to import, and needed once.

        url = f"{self.toolkit and self.toolkit.repository}/gpgkey"
        remedy = "Point `toolkit.repository` at a mirror that the node reaches, or set it to none."
        try:
            with build_opener().open(url, timeout=KEY_TIMEOUT) as answer:
                key: str = answer.read(MAX_KEY_BYTES).decode("ascii", "replace")
        except OSError as error:
            raise FarfleetError(f"the repository's key cannot be fetched: {error}", where=url, remedy=remedy) from error
        if KEY_ARMOUR not in key:
            raise FarfleetError("this is not an armoured OpenPGP key", where=url, remedy=remedy)
        return key
