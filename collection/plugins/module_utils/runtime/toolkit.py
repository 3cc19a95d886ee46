"""The NVIDIA Container Toolkit at one version, with its package source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..converge import Resource
from ..errors import FarfleetError
from ..host import Host
from ..steps import Step
from ..store import StateFile
from .cdi import INSTALL_TOOLKIT
from .declaration import Toolkit
from .packages import HEADER, PACKAGES, package_manager

# Holds `earlier`, the versions that farfleet found, and `installing` while the package manager runs.
RECORD = StateFile("toolkit")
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
    # A key that is yet to be fetched is an empty text.
    wanted: Installation


class PinnedToolkit(Resource[Observed, Step]):
    name = "toolkit"

    def __init__(self, host: Host, toolkit: Toolkit | None) -> None:
        """Without `toolkit`, it puts back what was there before."""
        self.host = host
        self.toolkit = toolkit

    def observe(self) -> Observed:
        record = RECORD.load(self.host)
        if not (self.toolkit or record):
            return Observed(record, Installation({}, {}), Installation({}, {}))
        manager = package_manager(self.host)
        source, key, pin = manager.source_file, manager.key_file, manager.pin_file
        files = {path: self.host.read(path) for path in (key, source, pin) if path}
        if not (files[source] or HEADER).startswith(HEADER):
            del files[source]
        wanted: dict[str, str | None] = dict.fromkeys(files)
        if self.toolkit and pin:
            wanted[pin] = manager.pin(self.toolkit)
        if self.toolkit and self.toolkit.repository and source in files:
            wanted[source] = manager.source(self.toolkit)
            if key:
                wanted[key] = files[key] or "" if files[source] == wanted[source] else ""
        versions = dict.fromkeys(PACKAGES, self.toolkit.version) if self.toolkit else record["earlier"]
        return Observed(record, Installation(manager.installed(), files), Installation(versions, wanted))

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[Step]:
        if self.toolkit is None:
            return [Step("remove_toolkit", PACKAGES[0], "undo its installation")] if observed.record else []
        if observed.present.versions != observed.wanted.versions:
            return [Step(INSTALL_TOOLKIT, PACKAGES[0], f"install version {self.toolkit.version}")]
        if observed.present != observed.wanted:
            return [Step("pin_toolkit", PACKAGES[0], f"keep it at version {self.toolkit.version}")]
        return []

    def apply(self, step: Step) -> None:
        observed = self.observe()
        files = {path: self._fetch_key() if text == "" else text for path, text in observed.wanted.files.items()}
        record = {"earlier": observed.record.get("earlier", observed.present.versions)}
        RECORD.save(self.host, {**record, "installing": True})
        self._reach(observed, Installation(observed.wanted.versions, files))
        RECORD.save(self.host, record if self.toolkit else {})

    def restore(self, observed: Observed) -> None:
        if observed.present.files:
            self._reach(self.observe() if self.toolkit or RECORD.load(self.host) else observed, observed.present)
            RECORD.save(self.host, observed.record)

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        shown = observed.wanted if steps else observed.present
        return {
            "packages": dict(shown.versions),
            **{
                path: text if text.startswith(HEADER) else "the repository's key"
                for path, text in shown.files.items()
                if text is not None
            },
        }

    def report(self, observed: Observed, steps: Sequence[Step]) -> dict[str, Any]:
        return {"toolkit_version": self.toolkit.version} if self.toolkit else {}

    def _reach(self, observed: Observed, target: Installation) -> None:
        manager, installed = package_manager(self.host), observed.present.versions
        for path, text in target.files.items():
            if text is not None and text != observed.present.files[path]:
                self.host.write(path, text)
        if surplus := [name for name in installed if name not in target.versions]:
            manager.remove(surplus)
        if any(installed.get(name) != version for name, version in target.versions.items()):
            manager.install(target.versions, interrupted="installing" in observed.record)
        # Last, because earlier versions may have to come from this source.
        for path, text in target.files.items():
            if text is None:
                self.host.remove(path)

    def _fetch_key(self) -> str:
        from urllib.request import urlopen  # Slow to import, and needed once.

        url = f"{self.toolkit and self.toolkit.repository}/gpgkey"
        remedy = "Point `toolkit.repository` at a mirror that the node reaches, or set it to none."
        try:
            with urlopen(url, timeout=KEY_TIMEOUT) as answer:
                key: str = answer.read(MAX_KEY_BYTES).decode("ascii", "replace")
        except OSError as error:
            raise FarfleetError(f"the repository's key cannot be fetched: {error}", where=url, remedy=remedy) from error
        if KEY_ARMOUR not in key:
            raise FarfleetError("this is not an armoured OpenPGP key", where=url, remedy=remedy)
        return key
