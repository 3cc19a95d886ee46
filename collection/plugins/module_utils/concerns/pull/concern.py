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
from ...system.boot_unit import FileOrLink, agent_command, command_line
from ...system.systemd import UNIT_DIR, Systemd, daemon_reload_step
from ...transport import bundle
from .run import HOME, LAST_PULL, SETTINGS

SERVICE, TIMER = "farfleet-pull.service", "farfleet-pull.timer"
WANTS_LINK = f"{UNIT_DIR}/timers.target.wants/{TIMER}"
UNIT_PATHS = (f"{UNIT_DIR}/{SERVICE}", f"{UNIT_DIR}/{TIMER}", WANTS_LINK)
# Exists from the edit of a running timer until systemd is reloaded, so that a killed run is finished by the next.
RELOAD_PENDING = "/run/farfleet/pull-reload"
TIMER_KEYS = ("interval", "jitter")
PULL_TIMEOUT = 3600
HEADING = "# Written by farfleet, which undoes edits. Put yours in a drop-in."


def resources(request: Request, host: Host) -> list[AnyResource]:
    options = request.options
    if options.get("state") == "absent":
        return [Timer(host, {}), PullSettings(host, {})]
    if not Systemd(host).present:
        raise Unsupported(
            "this node does not run systemd",
            remedy="Pull mode needs a systemd timer. Unset `farfleet_pull` for this host,"
            " and run site.yml from a controller.",
        )
    program = _find_program(options["program"])
    _find_program("git")
    settings = {key: value for key, value in options.items() if key not in (*TIMER_KEYS, "state")}
    units = _units(agent_command(host, "pull"), options["interval"], options["jitter"])
    return [PullSettings(host, {**settings, "program": program}), Timer(host, units)]


def _find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        remedy = "Install Git and farfleet there, and name its ansible-pull in `program`."
        raise Unsupported(f"`{name}` is not on the node", remedy=remedy)
    return path


def _units(command: Sequence[str], interval: int, jitter: int) -> dict[str, FileOrLink]:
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
    files = [FileOrLink(content=os.fsencode("\n".join([HEADING, *lines, ""]))) for lines in (service, timer)]
    return dict(zip(UNIT_PATHS, [*files, FileOrLink(link=f"{UNIT_DIR}/{TIMER}")]))


@dataclass(frozen=True)
class ObservedSettings:
    settings: Mapping[str, Any]
    last_pull: Mapping[str, Any]
    has_checkout: bool


@dataclass
class PullSettings(Resource[ObservedSettings, Step]):
    host: Host
    wanted: Mapping[str, Any]
    name = "pull settings"

    def observe(self) -> ObservedSettings:
        return ObservedSettings(SETTINGS.load(self.host), LAST_PULL.load(self.host), self.host.path(HOME).exists())

    def plan(self, observed: ObservedSettings, upstream: Sequence[Step]) -> list[Step]:
        if self.wanted:
            return [Step("store", SETTINGS.path, "store what to pull")] if observed.settings != self.wanted else []
        is_left = observed.settings or observed.has_checkout
        return [Step("remove", SETTINGS.path, "remove it, and the checkout")] if is_left else []

    def apply(self, step: Step) -> None:
        SETTINGS.save(self.host, self.wanted)
        if not self.wanted and self.host.path(HOME).exists():
            shutil.rmtree(self.host.path(HOME))

    def restore(self, observed: ObservedSettings) -> None:
        SETTINGS.save(self.host, observed.settings)

    def view(self, observed: ObservedSettings, steps: Sequence[Step]) -> Any:
        return dict(self.wanted if steps else observed.settings)

    def report(self, observed: ObservedSettings, steps: Sequence[Step]) -> dict[str, Any]:
        return {"last_pull": dict(observed.last_pull) or None}

    def warnings(self, observed: ObservedSettings) -> list[str]:
        error = self.wanted and observed.last_pull.get("error")
        return [f"The last pull failed: {error}."] if error else []


@dataclass(frozen=True)
class ObservedTimer:
    units: Mapping[str, FileOrLink]
    is_active: bool
    has_agent: bool
    needs_reload: bool
    exposed: tuple[str, ...]


@dataclass
class Timer(Resource[ObservedTimer, Step]):
    """systemd reads a new unit when it is first started, so only a change to a running timer costs a reload."""

    host: Host
    # By path; empty to remove them.
    wanted: Mapping[str, FileOrLink]
    name = TIMER

    def observe(self) -> ObservedTimer:
        systemd = Systemd(self.host)
        units = {path: FileOrLink.at(self.host, path) for path in UNIT_PATHS}
        is_active = systemd.is_active(TIMER)
        is_edited = any(units[path] != entry for path, entry in self.wanted.items() if path != WANTS_LINK)
        needs_reload = bool(self.wanted) and ((is_active and is_edited) or self.host.path(RELOAD_PENDING).exists())
        exposed = systemd.exposed_containers() if needs_reload else ()
        return ObservedTimer(units, is_active, bundle.is_installed(self.host), needs_reload, exposed)

    def plan(self, observed: ObservedTimer, upstream: Sequence[Step]) -> list[Step]:
        differs = any(entry != self.wanted.get(path, FileOrLink()) for path, entry in observed.units.items())
        if not self.wanted:
            stop = [Step("stop", TIMER, "stop it")] if observed.is_active else []
            return [*stop, Step("write_units", TIMER, "remove it and its service")] if differs else stop
        steps = []
        if not observed.has_agent:
            steps.append(Step("install_agent", bundle.INSTALLED_AGENT, "install the program that pulls"))
        if differs:
            steps.append(Step("write_units", TIMER, "write and enable it and its service"))
        if observed.needs_reload:
            steps.append(daemon_reload_step(observed.exposed, Step))
        if not observed.is_active:
            steps.append(Step("start", TIMER, "start it"))
        return steps

    def apply(self, step: Step) -> None:
        systemd = Systemd(self.host)
        if step.action == "install_agent":
            bundle.install(self.host)
        elif step.action == "write_units":
            if self.observe().needs_reload:
                self.host.write(RELOAD_PENDING, "")
            self._put(self.wanted)
        elif step.action == "daemon_reload":
            systemd.daemon_reload()
            self.host.remove(RELOAD_PENDING)
        elif step.action == "start":
            systemd.start(TIMER)
        else:
            systemd.stop(TIMER)

    def restore(self, observed: ObservedTimer) -> None:
        systemd = Systemd(self.host)
        self._put(observed.units)
        if systemd.is_active(TIMER) != observed.is_active:
            (systemd.start if observed.is_active else systemd.stop)(TIMER)

    def _put(self, units: Mapping[str, FileOrLink]) -> None:
        for path in UNIT_PATHS:
            units.get(path, FileOrLink()).put(self.host, path)

    def view(self, observed: ObservedTimer, steps: Sequence[Step]) -> Any:
        units = self.wanted if steps else observed.units
        lines = os.fsdecode(units.get(f"{UNIT_DIR}/{TIMER}", FileOrLink()).content or b"").splitlines()
        return {
            "active": bool(self.wanted) if steps else observed.is_active,
            "enabled": units.get(WANTS_LINK, FileOrLink()).link is not None,
            "timing": [line for line in lines if "Sec=" in line],
        }
