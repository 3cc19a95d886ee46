"""A workload's folder on a node: its journal, its tasks, and the outcomes of their attempts."""

from __future__ import annotations

import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ....core.errors import Damaged, Failure, FarfleetError
from ....core.host import Host, open_or_create
from ....core.shapes import WrongShape, require_shape
from ....core.store import STATE_DIR, StateFile
from ....hardware.gpu import records
from ..plans.estimates import NO_ESTIMATES, Estimates
from . import events, shapes
from .journal import HEADER, Journal, overwrite
from .progress import FAILED, QUEUED, RUNNING, STATUSES, Assignment, Progress
from .report import DAMAGED, STALLED, BatchReport, describe
from .specs import TaskSpec, file_name
from .supervisor import OUTCOME_BYTES

BATCHES = "batches"
KEY_FILES = StateFile("fingerprint-key", mode=0o600), StateFile(f"{BATCHES}/.fingerprint-key", mode=0o600)
KEY_LOCK = f"{STATE_DIR}/{BATCHES}/.lock"


def node_key(store: Host) -> str:
    """Return the key for fingerprints. A preview cannot store one, so on a new node it gets a throwaway key.

    With another key every task would look edited, and run again. So it is kept twice, and never replaced while in use.
    """
    if store.read_only or all(_key_in(file, store) for file in KEY_FILES):
        return _sound_key(store)
    with store.lock(float("inf"), KEY_LOCK):
        key = _sound_key(store)
        for file in KEY_FILES:
            file.save(store, {"key": key})
        return key


def _sound_key(store: Host) -> str:
    def stored() -> str | None:
        return next(filter(None, (_key_in(file, store) for file in KEY_FILES)), None)

    # It is read again after the journals, because another run may be making the node's first key and journal now.
    if not stored() and any(batch.progress.records for batch in batches(store)) and not stored():
        raise Damaged(
            "this key is missing or damaged, and farfleet needs it to tell finished tasks from edited ones",
            where=KEY_FILES[0].path,
            remedy="Restore the file from a backup. Or run all of this node's tasks again: end them with "
            f"`farfleet cancel`, and delete {store.path(f'{STATE_DIR}/{BATCHES}')}.",
        )
    return stored() or secrets.token_hex(32)


def _key_in(file: StateFile, store: Host) -> str | None:
    key: str = file.load_if_sound(store, {"key": str}).get("key", "")
    return key if re.fullmatch("[0-9a-f]{64}", key) else None


def own_store() -> Host:
    """Return where the command line keeps batches: the node or, if this user may not write there, their own folder."""
    node = Host.local(read_only=False)
    state = node.path(STATE_DIR)
    if os.access(next(path for path in (state, *state.parents) if path.exists()), os.W_OK):
        return node
    return Host(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "farfleet"), read_only=False)


class Batch:
    """`store` holds its files: the node itself or, for a user without root, a folder of theirs."""

    def __init__(self, host: Host, workload: str, store: Host | None = None) -> None:
        self.host, self.store, self.workload = host, store or host, workload
        self.owner = records.workload_owner(workload)
        self.boot = (host.read("/proc/sys/kernel/random/boot_id") or "").strip()
        self.folder = self.store.path(f"{STATE_DIR}/{BATCHES}/{file_name(workload)}")
        # Called with each event once it has been applied.
        self.listeners: list[Callable[[events.Event], None]] = []
        self.progress = Progress(workload)
        # Why it cannot be read or acted on, once that has been found.
        self.damage: Failure | None = None
        self._journal = Journal(self.folder / "journal.jsonl")
        self._tasks = self.file("tasks", mode=0o600)
        # The `env` of a batch that only this process runs, by fingerprint. It is never written to disk.
        self._unsaved_env: dict[str, Mapping[str, str]] = {}

    def file(self, name: str, mode: int = 0o644) -> StateFile:
        return StateFile(f"{BATCHES}/{self.folder.name}/{name}", mode=mode)

    @property
    def journal_id(self) -> str:
        """It changes with each new plan."""
        return self._journal.id

    def has_new_plan(self, journal_id: str) -> bool:
        return self._journal.is_replaced(journal_id)

    def refresh(self) -> Progress:
        for event in self._journal.read(self._apply):
            if event is not None:
                for listener in self.listeners:
                    listener(event)
        return self.progress

    def _apply(self, line: dict[str, Any]) -> events.Event | None:
        event = None if line["event"] == HEADER else events.from_json(line)
        if event is None:
            self.progress = Progress.from_header(line)
        else:
            self.progress.apply(event)
        names = [*self.progress.running, *(self.progress.assignment.places() if event is None else ())]
        if not all(name in self.progress.records for name in names):
            raise WrongShape("names a task that has no record")
        return event

    def note_damage(self, error: FarfleetError) -> None:
        """What was read before the damage is dropped, as it may be out of date."""
        self.damage, self.progress = error.failure, Progress(self.workload)

    @contextmanager
    def locked(self) -> Iterator[Progress]:
        """Hold this to write, and only briefly. The node's lock, where both are needed, is taken first."""
        self.store.require_writable()
        with open(open_or_create(self.folder / "lock", os.O_RDWR, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield self.refresh()
            # One sync for all new events, after their tasks have started, so that no task waits for the disk.
            self._journal.sync()

    def record(self, event: events.Event) -> None:
        self._journal.append(events.to_json(event))
        self.refresh()

    @property
    def has_runner(self) -> bool:
        return self.progress.runner is not None and self.progress.runner.is_alive(self.boot)

    def held_gpus(self) -> frozenset[str]:
        return frozenset(uuid for uuid, gpu in records.load(self.host).items() if gpu.held and gpu.owner == self.owner)

    def release_gpus(self) -> None:
        records.set_held(self.host, self.owner, records.owners(self.host), held=False)

    def live_attempts(self) -> list[events.Attempt]:
        return [each for each in self.progress.running.values() if each.supervisor.is_alive(self.boot)]

    def specs(self, about_to_queue: Collection[str] = ()) -> dict[str, TaskSpec]:
        """Return the tasks by fingerprint. Raise if one that may yet start is not on file."""
        specs = self._sound_specs()
        lacking = [name for name in about_to_queue if self.progress.records[name].spec not in specs]
        if lacking := lacking or self._lacking(specs, QUEUED, RUNNING):
            raise Damaged(
                f"task {lacking[0]!r} is missing or damaged" + (f", and {len(lacking) - 1} more" * (len(lacking) > 1)),
                where=self._tasks.path,
                remedy="Run site.yml, or the command that began the batch. That sends the tasks to the node again,"
                " and repeats no finished one.",
            )
        return specs

    def has_every_spec(self) -> bool:
        return not self._lacking(self._sound_specs(), *STATUSES)

    def _lacking(self, specs: Mapping[str, TaskSpec], *statuses: str) -> list[str]:
        """A task that is being cancelled, or that left the plan while it ran, will not start again."""
        records = ((name, self.progress.records[name]) for name in self.progress.assignment.places())
        return [name for name, record in records if record.status in statuses and record.spec not in specs]

    def _stored_specs(self) -> dict[str, Any]:
        """No other file holds `env` values."""
        stored: dict[str, Any] = self._tasks.load_if_sound(self.store, {"specs": dict}).get("specs", {})
        return stored

    def _sound_specs(self) -> dict[str, TaskSpec]:
        """Leave out a task that no longer has the fingerprint that it was stored under, if that can be told."""
        key, specs = _key_in(KEY_FILES[0], self.store), {}
        for fingerprint, fields in self._stored_specs().items():
            with suppress(ValueError, TypeError):
                require_shape(fields, shapes.SPEC)
                spec = TaskSpec.from_json({**fields, "env": self._unsaved_env.get(fingerprint, fields["env"])})
                is_checked = key and self.progress.assignment.settings.detached
                if not is_checked or spec.fingerprint(str(key)).spec == fingerprint:
                    specs[fingerprint] = spec
        return specs

    def estimates(self) -> Estimates:
        """A batch can do without them, so a damaged file costs only speed: the plan is then followed."""
        file = self.file("estimates")
        with suppress(FarfleetError), file.parsing("the estimates", "Move the file aside."):
            return Estimates.from_json(file.load(self.store, shapes.ESTIMATES))
        return NO_ESTIMATES

    def preview(self, assignment: Assignment, specs: Mapping[str, TaskSpec], key: str) -> Progress:
        tasks = {name: (spec.fingerprint(key), spec.retries) for name, spec in specs.items()}
        return self.progress.with_plan(assignment, tasks)

    def submit(
        self,
        assignment: Assignment,
        specs: Mapping[str, TaskSpec],
        estimates: Estimates = NO_ESTIMATES,
        *,
        afresh: bool = False,
    ) -> None:
        """Replace the plan, and keep what is known of the tasks. A live runner switches to the new plan."""
        key = node_key(self.store)
        with self.locked():
            if afresh:
                self.progress = Progress(self.workload)
            progress = self.preview(assignment, specs, key)
            progress.origin = time.time() if self.has_runner else None
            wanted = {progress.records[name].spec: asdict(spec) for name, spec in specs.items()}
            if not assignment.settings.detached:
                self._unsaved_env = {fingerprint: fields["env"] for fingerprint, fields in wanted.items()}
                wanted = {fingerprint: {**fields, "env": {}} for fingerprint, fields in wanted.items()}
            stored = self._stored_specs()
            # The new plan counts once the journal is replaced, so until then the tasks of both plans stay on file.
            self._tasks.save(self.store, {"specs": {**stored, **wanted}})
            self.file("estimates").save(self.store, estimates.to_json())
            self._journal.replace(progress.to_header())
            self.refresh()
            if stored.keys() - wanted.keys():
                self._tasks.save(self.store, {"specs": wanted})

    def begin_again(self, names: Collection[str], estimates: Estimates) -> None:
        """Queue these tasks of a batch that has ended, as a run with times and counts of its own. Hold the lock."""
        ended = self.progress
        fresh = {name: ended.records[name].requeued()._replace(attempts=0, last=None) for name in names}
        progress = Progress(self.workload, ended.assignment, {**ended.records, **fresh}, is_open=True)
        self.file("estimates").save(self.store, estimates.to_json())
        self._journal.replace(progress.to_header())
        self.refresh()

    def outcome_path(self, token: str) -> Path:
        return self.folder / f"attempt-{token}"

    def reserve_outcome(self, token: str) -> None:
        overwrite(self.outcome_path(token), "", OUTCOME_BYTES)

    def recorded_end(self, attempt: events.Attempt) -> events.TaskEnded | None:
        """Return how the attempt ended, if its supervisor has recorded that. It fails if the record is damaged."""
        is_alive, path, content = attempt.supervisor.is_alive(self.boot), self.outcome_path(attempt.token), b""
        with suppress(FileNotFoundError, IsADirectoryError, ValueError, TypeError):
            content = path.read_bytes()
            require_shape(outcome := json.loads(content), shapes.OUTCOME)
            return events.TaskEnded(name=attempt.name, **outcome)
        # The blank file is not synced, so a power cut may leave none of it.
        is_blank = (
            content == b" " * OUTCOME_BYTES if attempt.supervisor.boot == self.boot else not content.strip(b" \0")
        )
        if is_alive or is_blank:
            return None
        return events.TaskEnded(time.time(), attempt.name, None, FAILED, None, f"may have ended, but {path} is damaged")

    @property
    def stop_note(self) -> Path:
        """Where a runner says why it gave up. This is in memory, as its log may be on the disk that is full."""
        return self.store.path(f"/run/farfleet/{self.folder.name}.stopped")

    def why_stopped(self) -> str:
        with suppress(OSError):
            return self.stop_note.read_text(errors="replace").strip()
        return ""

    def report(self, preview: Progress | None = None, *, charts: bool = False) -> BatchReport:
        progress, has_runner = preview or self.progress, self.has_runner
        if not preview and not has_runner and progress.running:
            # Count the tasks that have ended since the runner died, in a copy that is never written back.
            progress = Batch(self.host, self.workload, self.store).refresh()
            for end in filter(None, list(map(self.recorded_end, progress.running.values()))):
                progress.apply(end)
        report = describe(progress, self.estimates(), has_runner=has_runner, charts=charts)
        if self.damage:
            return report._replace(state=DAMAGED, problems=[str(self.damage)])
        if report.state == STALLED and (cause := self.why_stopped()):
            return report._replace(problems=[*report.problems, f"its task runner stopped: {cause}"])
        return report


def batches(host: Host, store: Host | None = None, *, with_damaged: bool = False) -> list[Batch]:
    """A batch that borrows a GPU has a loan file before it has a journal."""
    return [
        batch
        for batch in in_folders(host, store)
        if (with_damaged if batch.damage else batch.journal_id or any(batch.folder.glob("loan*.json")))
    ]


def in_folders(host: Host, store: Host | None = None) -> Iterator[Batch]:
    """Yield a batch for each folder. One whose journal cannot be read has its `damage` set, and no tasks."""
    for folder in sorted(path for path in (store or host).path(f"{STATE_DIR}/{BATCHES}").glob("*") if path.is_dir()):
        batch = Batch(host, _workload_in(folder), store)
        try:
            batch.refresh()
        except FarfleetError as error:
            batch.note_damage(error)
        # A copy of a workload's folder is no batch.
        if (batch.folder, batch.workload) == (folder, batch.progress.workload):
            yield batch


def _workload_in(folder: Path) -> str:
    """The folder's name tells it, unless that had to be shortened."""
    name = unquote(folder.name)
    for path in (*folder.glob("loan*.json"), folder / "journal.jsonl") if file_name(name) != folder.name else ():
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.JSONDecoder().raw_decode(path.read_text())[0]["workload"])
    return name
