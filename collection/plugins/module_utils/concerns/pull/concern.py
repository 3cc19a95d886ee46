"""The pull module on a node: its settings, and the timer that starts `agent pull`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.converge import AnyResource, Resource
from ...core.errors import Unsupported
from ...core.host import Host
from ...core.request import Request
from ...core.steps import Step
from ...system.boot_unit import Entry, agent_command, command_line
from ...system.systemd import UNIT_DIR, Systemd, daemon_reload_step
from ...transport import bundle
from ...transport.bridge import AGENT_PACKAGE
from .settings import HOME, LAST_PULL, SETTINGS

SERVICE, TIMER = "farfleet-pull.service", "farfleet-pull.timer"
WANTS_LINK = f"{UNIT_DIR}/timers.target.wants/{TIMER}"
UNIT_PATHS = (f"{UNIT_DIR}/{SERVICE}", f"{UNIT_DIR}/{TIMER}", WANTS_LINK)
# There while systemd runs the timer from an earlier file, so that a killed run still owes the reload.
RELOAD_OWED = "/run/farfleet/pull-reload"
TIMER_KEYS = ("interval", "jitter")
PULL_TIMEOUT = 3600
HEADING = "# Written by farfleet, which undoes edits. Put yours in a drop-in."


def resources(request: Request, host: Host) -> list[AnyResource]:
    options = request.options
    if options.get("state") == "absent":
        return [Timer(host, {}), Settings(host, {})]
    if not Systemd(host).present:
        raise Unsupported("this node does not run systemd", remedy="Converge it from a controller.")
    found = {name: shutil.which(name) for name in (options["program"], "git")}
    for name in (name for name, path in found.items() if path is None):
        raise Unsupported(
            f"`{name}` is not on the node",
            remedy="Install Git and farfleet there, and name its ansible-pull in `program`.",
        )
    settings = {key: value for key, value in options.items() if key not in (*TIMER_KEYS, "state")}
    units = _units(agent_command(host, "pull"), options["interval"], options["jitter"])
    return [Settings(host, {**settings, "program": found[options["program"]]}), Timer(host, units)]


def _units(command: Sequence[str], interval: int, jitter: int) -> dict[str, Entry]:
    service = [
        *("[Unit]", "Description=Converge this node from Git"),
        *("Wants=network-online.target", "After=network-online.target farfleet-boot.service"),
        # Naming the user sets HOME, where Git and SSH look for their settings.
        *("", "[Service]", "Type=oneshot", "User=root"),
        *(f"ExecStart={command_line(command)}", f"TimeoutStartSec={PULL_TIMEOUT}"),
    ]
    timer = [
        *("[Unit]", "Description=Converge this node from Git now and then"),
        *("", "[Timer]", f"OnActiveSec={interval}", f"OnUnitInactiveSec={interval}", f"RandomizedDelaySec={jitter}"),
        # By default systemd rounds to the minute, which would undo a short jitter.
        "AccuracySec=1",
        *("", "[Install]", "WantedBy=timers.target"),
    ]
    files = [Entry(content=os.fsencode("\n".join([HEADING, *lines, ""]))) for lines in (service, timer)]
    return dict(zip(UNIT_PATHS, [*files, Entry(link=f"{UNIT_DIR}/{TIMER}")]))


@dataclass(frozen=True)
class Stored:
    settings: Mapping[str, Any]
    last_pull: Mapping[str, Any]
    has_checkout: bool


@dataclass
class Settings(Resource[Stored, Step]):
    host: Host
    wanted: Mapping[str, Any]
    name = "pull settings"

    def observe(self) -> Stored:
        return Stored(SETTINGS.load(self.host), LAST_PULL.load(self.host), self.host.path(HOME).exists())

    def plan(self, observed: Stored, upstream: Sequence[Step]) -> list[Step]:
        if self.wanted:
            return [Step("store", SETTINGS.path, "store what to pull")] if observed.settings != self.wanted else []
        is_left = observed.settings or observed.has_checkout
        return [Step("remove", SETTINGS.path, "remove it, and the checkout")] if is_left else []

    def apply(self, step: Step) -> None:
        SETTINGS.save(self.host, self.wanted)
        if not self.wanted and self.host.path(HOME).exists():
            shutil.rmtree(self.host.path(HOME))

    def restore(self, observed: Stored) -> None:
        if SETTINGS.load(self.host) != observed.settings:
            SETTINGS.save(self.host, observed.settings)

    def view(self, observed: Stored, steps: Sequence[Step]) -> Any:
        return dict(self.wanted if steps else observed.settings)

    def report(self, observed: Stored, steps: Sequence[Step]) -> dict[str, Any]:
        return {"last_pull": dict(observed.last_pull) or None}

    def warnings(self, observed: Stored) -> list[str]:
        error = self.wanted and observed.last_pull.get("error")
        return [f"The last pull failed: {error}."] if error else []


@dataclass(frozen=True)
class Installed:
    units: Mapping[str, Entry]
    is_active: bool
    has_agent: bool
    needs_reload: bool
    exposed: tuple[str, ...]


@dataclass
class Timer(Resource[Installed, Step]):
    """systemd reads a new unit when it is first started, so only a change to a running timer costs a reload."""

    host: Host
    # By path; empty to remove them.
    wanted: Mapping[str, Entry]
    name = TIMER

    def observe(self) -> Installed:
        systemd = Systemd(self.host)
        units = {path: Entry.at(self.host.path(path)) for path in UNIT_PATHS}
        is_active = systemd.is_active(TIMER)
        is_edited = any(units[path] != entry for path, entry in self.wanted.items() if path != WANTS_LINK)
        needs_reload = bool(self.wanted) and ((is_active and is_edited) or self.host.path(RELOAD_OWED).exists())
        has_agent = self.host.path(f"{bundle.INSTALLED_AGENT}/{AGENT_PACKAGE}/pull/run.py").is_file()
        return Installed(
            units, is_active, has_agent, needs_reload, systemd.exposed_containers() if needs_reload else ()
        )

    def plan(self, observed: Installed, upstream: Sequence[Step]) -> list[Step]:
        differs = any(entry != self.wanted.get(path, Entry()) for path, entry in observed.units.items())
        if not self.wanted:
            steps = [
                (observed.is_active, Step("stop", TIMER, "stop it")),
                (differs, Step("write_units", TIMER, "remove it and its service")),
            ]
        else:
            steps = [
                (
                    not observed.has_agent,
                    Step("install_agent", bundle.INSTALLED_AGENT, "install the program that pulls"),
                ),
                (differs, Step("write_units", TIMER, "write and enable it and its service")),
                (observed.needs_reload, daemon_reload_step(observed.exposed, Step)),
                (not observed.is_active, Step("start", TIMER, "start it")),
            ]
        return [step for is_needed, step in steps if is_needed]

    def apply(self, step: Step) -> None:
        systemd = Systemd(self.host)
        if step.action == "install_agent":
            bundle.install(self.host)
        elif step.action == "write_units":
            if self.observe().needs_reload:
                self.host.write(RELOAD_OWED, "")
            self._put(self.wanted)
        elif step.action == "daemon_reload":
            systemd.daemon_reload()
            self.host.remove(RELOAD_OWED)
        elif step.action == "start":
            systemd.start(TIMER)
        else:
            systemd.stop(TIMER)

    def restore(self, observed: Installed) -> None:
        systemd = Systemd(self.host)
        self._put(observed.units)
        if systemd.is_active(TIMER) != observed.is_active:
            (systemd.start if observed.is_active else systemd.stop)(TIMER)

    def _put(self, units: Mapping[str, Entry]) -> None:
        self.host.require_writable()
        for path in UNIT_PATHS:
            units.get(path, Entry()).put(self.host.path(path))

    def view(self, observed: Installed, steps: Sequence[Step]) -> Any:
        units = self.wanted if steps else observed.units
        lines = os.fsdecode(units.get(f"{UNIT_DIR}/{TIMER}", Entry()).content or b"").splitlines()
        return {
            "active": bool(self.wanted) if steps else observed.is_active,
            "enabled": units.get(WANTS_LINK, Entry()).link is not None,
            "timing": [line for line in lines if "Sec=" in line],
        }
