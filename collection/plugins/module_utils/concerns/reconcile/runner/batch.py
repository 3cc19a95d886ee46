"""A workload's folder on a node: its journal, its tasks, and the outcomes of their attempts."""

from __future__ import annotations

import fcntl
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ....core.host import Host
from ....core.store import STATE_DIR, StateFile
from ....hardware.gpu import records
from .journal import Event, Journal
from .processes import Process
from .progress import Assignment, Attempt, Progress
from .specs import Spec, file_name
from .supervisor import OUTCOME_BYTES

BATCHES = "batches"
KEY = StateFile("fingerprint-key", mode=0o600)
KEY_LOCK = f"{STATE_DIR}/{BATCHES}/.lock"


def node_key(store: Host) -> str:
    """A preview of a node that has no key gets one that matches nothing, as there is nothing to match."""
    if not store.read_only and not KEY.load(store):
        with store.lock(float("inf"), KEY_LOCK):
            KEY.save(store, KEY.load(store) or {"key": secrets.token_hex(32)})
    return str(KEY.load(store).get("key") or secrets.token_hex(32))


def boot_id(host: Host) -> str:
    return (host.read("/proc/sys/kernel/random/boot_id") or "").strip()


class Batch:
    """`store` holds its files: the node itself or, for a user without root, a folder of theirs."""

    def __init__(self, host: Host, workload: str, store: Host | None = None) -> None:
        self.host, self.store, self.workload = host, store or host, workload
        self.boot = boot_id(host)
        self.folder = self.store.path(f"{STATE_DIR}/{BATCHES}/{file_name(workload)}")
        # Called with each event once it has been applied.
        self.listeners: list[Callable[[Event], None]] = []
        self.progress = Progress(workload)
        self._journal = Journal(self.folder / "journal.jsonl")
        self._tasks = self.file("tasks", mode=0o600)

    def file(self, name: str, mode: int = 0o644) -> StateFile:
        return StateFile(f"{BATCHES}/{self.folder.name}/{name}", mode=mode)

    @property
    def exists(self) -> bool:
        return self._journal.path.exists()

    def refresh(self) -> Progress:
        for event in self._journal.read():
            if event["event"] == "plan":
                self.progress = Progress.from_header(event)
            else:
                self.progress.apply(event)
            for listener in self.listeners:
                listener(event)
        return self.progress

    @contextmanager
    def locked(self) -> Iterator[Progress]:
        """Hold this to write, and only briefly. The node's lock, where both are needed, is taken first."""
        self.store.require_writable()
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield self.refresh()
            # Once for all that was written, and after whatever it started, so that no task waits for the disk.
            self._journal.sync()

    def record(self, event: str, **fields: Any) -> None:
        self._journal.append({"event": event, "at": time.time(), **fields})
        self.refresh()

    @property
    def has_runner(self) -> bool:
        return self.progress.runner is not None and self.progress.runner.is_alive(self.boot)

    def held_gpus(self) -> frozenset[str]:
        owner = records.workload_owner(self.workload)
        return frozenset(uuid for uuid, each in records.load(self.host).items() if each.held and each.owner == owner)

    def own_process(self) -> Process:
        return Process.of(os.getpid(), self.boot)

    def specs(self) -> dict[str, Spec]:
        """By fingerprint. This file alone holds `env` values."""
        return {mark: Spec.parse(fields) for mark, fields in self._tasks.load(self.store).get("specs", {}).items()}

    def foresee(self, assignment: Assignment, specs: Mapping[str, Spec], key: str) -> Progress:
        tasks = {name: (spec.fingerprint(key), spec.retries) for name, spec in specs.items()}
        return self.progress.given(assignment, tasks)

    def submit(self, assignment: Assignment, specs: Mapping[str, Spec], *, afresh: bool = False) -> None:
        """Replace the plan, and keep what is known of the tasks. A runner at work follows the new one."""
        key = node_key(self.store)
        with self.locked():
            if afresh:
                self.progress = Progress(self.workload)
            progress = self.foresee(assignment, specs, key)
            progress.origin = time.time() if self.has_runner else None
            wanted, stored = {progress.records[name].spec: spec for name, spec in specs.items()}, self.specs()
            # The journal's replacement is the commit, so until then the tasks of both plans are on file.
            self._store({**stored, **wanted})
            self._journal.replace(progress.as_header())
            self.refresh()
            if stored.keys() - wanted.keys():
                self._store(wanted)

    def outcome_path(self, token: str) -> Path:
        return self.folder / f"attempt-{token}"

    def reserve_outcome(self, token: str) -> None:
        try:
            self.outcome_path(token).write_bytes(b" " * OUTCOME_BYTES)
        except OSError as error:
            error.filename = str(self.outcome_path(token))
            raise

    def outcome(self, attempt: Attempt) -> dict[str, Any] | None:
        """Return what the supervisor recorded, if it has."""
        try:
            return dict(json.loads(self.outcome_path(attempt.token).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def _store(self, specs: Mapping[str, Spec]) -> None:
        self._tasks.save(self.store, {"specs": {mark: asdict(spec) for mark, spec in specs.items()}})


def batches(host: Host, store: Host | None = None) -> list[Batch]:
    folders = sorted(path for path in (store or host).path(f"{STATE_DIR}/{BATCHES}").glob("*") if path.is_dir())
    found = [Batch(host, workload, store) for folder in folders if (workload := _workload_in(folder))]
    for batch in found:
        batch.refresh()
    return found


def _workload_in(folder: Path) -> str | None:
    """A GPU is borrowed before the journal is begun."""
    with suppress(FileNotFoundError):
        return str(json.loads((folder / "loan.json").read_bytes())["workload"])
    return next((header["workload"] for header in Journal(folder / "journal.jsonl").read()), None)
