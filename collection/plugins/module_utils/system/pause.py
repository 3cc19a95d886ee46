"""Keeps the services that the operator lists stopped while GPUs change, and always starts them again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..core.converge import Resource
from ..core.errors import FarfleetError, InvalidInput
from ..core.host import Host
from ..core.steps import Disruption, Step
from ..core.store import StateFile
from ..transport import bundle
from .boot_unit import agent_command
from .systemd import RUNNING_STATES, Systemd, check_unit_name

OPTION = "pause_services"
# Held while services are paused. The kernel frees it on a kill, which wakes the watcher.
PAUSE_LOCK = "/run/farfleet/pause.lock"
RESUME_WAIT = 300.0
# The units that systemd stops along with a unit, and does not start again with it.
DEPENDENTS = ("RequiredBy", "BoundBy", "ConsistsOf")
# Under /run, because after a reboot systemd decides what runs.
RECORD = StateFile("paused", folder="/run/farfleet")


@dataclass(frozen=True)
class Observed:
    running: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    # Running, not listed, and stopped along with a listed one.
    dependents: tuple[str, ...] = ()
    # Stopped by a run that never started them again.
    left_paused: tuple[str, ...] = ()


class PausedServices(Resource[Observed, Step]):
    """Comes after the resources that change GPUs. Even with no names, it starts what a killed run left stopped."""

    name = "paused services"

    def __init__(self, host: Host, names: Sequence[str] = ()) -> None:
        for name in names:
            check_unit_name(name, where=OPTION)
        self._host = host
        self._names = tuple(names)
        self._systemd = Systemd(host)
        self._guarding = False

    def observe(self) -> Observed:
        if not self._systemd.present:
            return Observed(unknown=self._names)
        left_paused = () if self._guarding else _recorded(self._host)
        listed = self._systemd.show_all(self._names, "LoadState", "ActiveState", *DEPENDENTS)
        # A killed run's watcher may start what was left paused at any moment, so that counts as running.
        running = {
            unit["Id"]: unit for unit in listed if unit["ActiveState"] in RUNNING_STATES or unit["Id"] in left_paused
        }
        others = {name for unit in running.values() for kind in DEPENDENTS for name in unit[kind].split()}
        dependents = self._systemd.show_all(sorted(others - set(running)), "ActiveState")
        return Observed(
            running=tuple(running),
            unknown=tuple(unit["Id"] for unit in listed if unit["LoadState"] == "not-found"),
            dependents=tuple(unit["Id"] for unit in dependents if unit["ActiveState"] in RUNNING_STATES),
            left_paused=left_paused,
        )

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> Sequence[Step]:
        pausing = observed.running if any(step.changes_devices for step in upstream) else ()
        if pausing and observed.dependents:
            raise InvalidInput(
                f"stopping {', '.join(pausing)} would also stop {', '.join(observed.dependents)}",
                where=OPTION,
                remedy="List those too, so that farfleet starts them again afterwards. Nothing was changed.",
            )
        return [
            *(Step("pause_service", unit, "stop it during the change", Disruption.SERVICE_RESTART) for unit in pausing),
            *(Step("resume_service", unit, "start it after an interrupted run") for unit in observed.left_paused),
        ]

    @contextmanager
    def guard(self, steps: Sequence[Step]) -> Iterator[None]:
        pausing = [step.target for step in steps if step.action == "pause_service"]
        if not pausing and not _recorded(self._host):
            yield
            return
        with self._host.lock(RESUME_WAIT, PAUSE_LOCK):
            self._guarding = True
            try:
                if pausing:
                    self._pause(pausing)
                yield
            except FarfleetError as error:
                # The first failure stays the reported one.
                try:
                    resume(self._host)
                except FarfleetError as second:
                    error.remedy = f"{error.remedy} Also, {second}".strip()
                raise
            except BaseException:
                resume(self._host)
                raise
            else:
                resume(self._host)
            finally:
                self._guarding = False

    def _pause(self, units: Sequence[str]) -> None:
        bundle.install(self._host)
        self._systemd.run_transient(
            agent_command(self._host, "resume"), description="Resume paused services if farfleet is killed"
        )
        RECORD.save(self._host, {"units": sorted({*_recorded(self._host), *units})})
        self._systemd.stop(*units)

    def apply(self, step: Step) -> None:
        """Nothing: `guard` stops services before the first step, and starts them after the last."""

    def restore(self, observed: Observed) -> None:
        """Nothing: `guard` starts them whatever happens."""

    def view(self, observed: Observed, steps: Sequence[Step]) -> Any:
        return {"left_stopped": [] if steps else list(observed.left_paused)}

    def warnings(self, observed: Observed) -> Sequence[str]:
        return [f"{OPTION}: this node has no systemd unit {unit}, so it is not paused." for unit in observed.unknown]


def resume(host: Host) -> None:
    """Start what the record lists, each on its own. What fails to start stays listed for the next run."""
    systemd = Systemd(host)
    failures = {}
    for unit in systemd.show_all(_recorded(host), "LoadState"):
        # One that has since been removed or masked is no longer wanted.
        if unit["LoadState"] not in ("not-found", "masked"):
            try:
                systemd.start(unit["Id"])
            except FarfleetError as error:
                failures[unit["Id"]] = error.cause
    RECORD.save(host, {"units": sorted(failures)} if failures else {})
    if failures:
        failure = FarfleetError(
            f"stopped for a GPU change, and could not be started again: {'; '.join(failures.values())}",
            where=", ".join(failures),
            remedy="See `journalctl --unit` for why. Every run tries again until it starts, or is masked.",
        )
        failure.details["changed"] = True
        raise failure


def main(arguments: Sequence[str]) -> int:
    """The watcher: wait until the run that paused services has ended, however it ends, and resume what is left."""
    host = Host.local(read_only=False)
    with host.lock(float("inf"), PAUSE_LOCK):
        resume(host)
    return 0


def _recorded(host: Host) -> tuple[str, ...]:
    return tuple(RECORD.load(host).get("units", ()))
