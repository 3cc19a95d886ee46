"""Stands in for systemctl."""

from __future__ import annotations

import argparse
import signal
from pathlib import Path

from .. import cgroups, systemd
from . import fail

JOBS = {
    "start": (systemd.start,),
    "stop": (systemd.stop,),
    "reload": (systemd.reload,),
    "restart": (systemd.stop, systemd.start),
}
QUERIES = {"is-active": ("ActiveState", "active", 3), "is-enabled": ("UnitFileState", "enabled", 1)}


def main(argv: list[str], root: Path) -> int:
    parser = argparse.ArgumentParser(prog="systemctl")
    parser.add_argument("verb", choices=[*JOBS, *QUERIES, "show", "daemon-reload", "reset-failed", "set-property"])
    parser.add_argument("units", nargs="*")
    parser.add_argument("-p", "--property", action="append", default=[])
    for flag in ("--no-block", "--quiet"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_intermixed_args([argument for argument in argv if argument != "--"])
    if not (root / "run/systemd/system").is_dir():
        return fail("System has not been booted with systemd as init system (PID 1). Can't operate.")
    if options.verb == "set-property":
        options.units, options.assignments = options.units[:1], options.units[1:]
    status = 0
    for position, unit in enumerate([systemd.full_name(name) for name in options.units] or [""]):
        systemd.log_call(root, f"{options.verb} {unit}")
        if position and options.verb == "show":
            print()
        try:
            status = _serve(root, options, unit) or status
        except systemd.JobFailed as failure:
            status = fail(failure, failure.status)
    return status


def _serve(root: Path, options: argparse.Namespace, unit: str) -> int:
    if fault := systemd.take_fault(root, options.verb, unit):
        if fault["hang"]:
            signal.pause()
        raise systemd.JobFailed(f"Job for {unit or options.verb} failed.")
    if options.verb in QUERIES:
        name, good, status = QUERIES[options.verb]
        state = systemd.properties(root, unit)[name]
        print(state)
        return 0 if state == good else status
    if options.verb == "show":
        asked = ",".join(options.property).split(",")
        for name, values in systemd.properties(root, unit).items():
            if name in asked or not options.property:
                print(*(f"{name}={value}" for value in values.split("\n")), sep="\n")
    elif options.verb == "daemon-reload":
        systemd.notify(root, "daemon-reload")
    elif options.verb == "set-property":
        cgroups.set_property(root, unit, options.assignments)
    elif options.verb == "reset-failed":
        (root / systemd.FAILED_DIR / unit).unlink(missing_ok=True)
    else:
        for job in JOBS[options.verb]:
            job(root, unit)
    return 0
