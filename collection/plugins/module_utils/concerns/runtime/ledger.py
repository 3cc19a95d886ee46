"""What farfleet has set in an engine's files and what was there before, so that it can be taken back."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any

from ...core.host import Host
from ...core.store import STATE_DIR, StateFile
from .config_file import ConfigFile, Key, merged

# Not beside the originals: CRI-O reads every file in its drop-in folder.
BACKUPS_DIR = f"{STATE_DIR}/backups"

Files = Mapping[str, ConfigFile]


class Purpose(str, Enum):
    """Why a key was set. It is taken back once the declaration no longer has that purpose."""

    RUNTIME = "runtime"
    DEFAULT = "default"
    NOT_DEFAULT = "not_default"
    CDI = "cdi"
    RELOAD = "reload"
    # States a built-in value. The site's later edits may depend on it, so it is removed only from an unedited file.
    GROUNDWORK = "groundwork"


@dataclass(frozen=True)
class Claim:
    path: str
    key: Key
    # None takes the key out.
    value: Any
    purpose: Purpose
    # What it replaced, if anything.
    previous: Any = None
    # How many of the tables above the key were there already.
    site_depth: int = 0

    def holds(self, file: ConfigFile) -> bool:
        """Whether the value is still farfleet's. The site may have added to a table."""
        found = file.get(self.key)
        if isinstance(found, dict) and isinstance(self.value, dict):
            return merged([found, self.value]) == found
        return bool(found == self.value)

    def taken_back(self, file: ConfigFile) -> ConfigFile:
        if self.purpose is Purpose.GROUNDWORK or not self.holds(file):
            return file
        file = file.with_value(self.key, self.previous)
        for depth in range(len(self.key) - 1, self.site_depth, -1):
            if file.get(self.key[:depth]) == {}:
                file = file.with_value(self.key[:depth], None)
        return file


@dataclass(frozen=True)
class History:
    """While a file is as farfleet wrote it, the original can be put back exactly."""

    # The digest of the text that farfleet wrote.
    written: str
    # The original's backup; None where farfleet created the file.
    backup: str | None


@dataclass(frozen=True)
class Ledger:
    claims: tuple[Claim, ...] = ()
    histories: Mapping[str, History] = field(default_factory=dict)
    # The InvocationID of a daemon that started before the files last changed.
    outdated_start: str | None = field(default=None, compare=False)

    @classmethod
    def load(cls, host: Host, engine: str) -> Ledger:
        file = state_file(engine)
        stored = file.load(host)
        remedy = (
            "Restore it from a backup, or move it aside: farfleet then takes the settings for your own,"
            " and never removes them."
        )
        with file.parsing(f"the record of {engine}'s settings", remedy):
            claims = tuple(
                Claim(**{**claim, "key": tuple(claim["key"]), "purpose": Purpose(claim["purpose"])})
                for claim in stored.get("claims", ())
            )
            histories = {path: History(**history) for path, history in stored.get("histories", {}).items()}
            return cls(claims, histories, stored.get("outdated_start"))

    def save(self, host: Host, engine: str) -> None:
        state_file(engine).save(host, asdict(self) if self.claims or self.outdated_start is not None else {})

    def including(self, claims: Iterable[Claim]) -> Ledger:
        """A key that is claimed again keeps its place, because claims are taken back in reverse."""
        by_place = {(claim.path, claim.key): claim for claim in (*self.claims, *claims)}
        return replace(self, claims=tuple(by_place.values()))


@dataclass(frozen=True)
class Draft:
    """An engine's files as they are to be, with the ledger that goes with them."""

    files: Files
    ledger: Ledger

    def claiming(self, wanted: Iterable[Claim]) -> Draft:
        files, ledger = dict(self.files), self.ledger
        for claim in wanted:
            file = files[claim.path]
            previous = file.get(claim.key)
            depth = sum(file.get(claim.key[:length]) is not None for length in range(1, len(claim.key)))
            for earlier in ledger.claims:
                if (earlier.path, earlier.key) == (claim.path, claim.key) and earlier.holds(file):
                    previous, depth = earlier.previous, earlier.site_depth
            ledger = ledger.including([replace(claim, previous=previous, site_depth=depth)])
            files[claim.path] = file.with_value(claim.key, claim.value)
        return Draft(files, ledger)

    def taking_back(self, purposes: Collection[Purpose]) -> Draft:
        files, kept = dict(self.files), tuple(claim for claim in self.ledger.claims if claim.purpose not in purposes)
        for claim in reversed(self.ledger.claims):
            if claim.purpose in purposes:
                files[claim.path] = claim.taken_back(files[claim.path])
        return Draft(files, replace(self.ledger, claims=kept))

    def keeping_only(self, purposes: Collection[Purpose], host: Host) -> Draft:
        """Take back the other claims. A file that is left with none gets its original text, unless it was edited."""
        rest = self.taking_back(set(Purpose).difference(purposes))
        files, kept, histories = dict(rest.files), rest.ledger.claims, dict(self.ledger.histories)
        for path in histories.keys() - {claim.path for claim in kept}:
            history = histories.pop(path)
            if history.written == _digest(self.files[path]):
                original = host.read(history.backup) if history.backup else None
                if original is not None or history.backup is None:
                    files[path] = replace(files[path], text=original)
        return Draft(files, replace(self.ledger, claims=kept, histories=histories))

    def with_histories(self, present: Draft) -> Draft:
        """Return the draft with the history of each file that it changes."""
        histories = dict(self.ledger.histories)
        for path in {claim.path for claim in self.ledger.claims} & set(changed_paths(present.files, self.files)):
            before, earlier = present.files[path], histories.pop(path, None)
            if earlier and earlier.written == _digest(before):
                histories[path] = replace(earlier, written=_digest(self.files[path]))
            elif not any(claim.path == path and claim.holds(before) for claim in present.ledger.claims):
                backup = None if before.text is None else backup_path(before)
                histories[path] = History(_digest(self.files[path]), backup)
        return replace(self, ledger=replace(self.ledger, histories=histories))


def claims_to_reach(file: ConfigFile, key: Key, wanted: Any, purpose: Purpose) -> Iterator[Claim]:
    """Yield claims on only the keys that differ, so that the rest of a site's table stays the site's."""
    found = file.get(key)
    if found and isinstance(found, dict) and isinstance(wanted, dict):
        for name in {**found, **wanted}:
            yield from claims_to_reach(file, (*key, name), wanted.get(name), purpose)
    elif found != wanted:
        yield Claim(file.path, key, wanted, purpose)


def state_file(engine: str) -> StateFile:
    return StateFile(f"runtime-{engine}")


def changed_paths(before: Files, after: Files) -> list[str]:
    return [path for path in after if after[path].text != before[path].text]


def backup_path(file: ConfigFile) -> str:
    return f"{BACKUPS_DIR}{file.path}.{_digest(file)}"


def _digest(file: ConfigFile) -> str:
    return hashlib.sha256((file.text or "").encode()).hexdigest()[:12]
