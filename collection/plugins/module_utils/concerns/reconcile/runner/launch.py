"""Turns a task into a supervisor's order, and keeps supervisors ready so that a task starts without delay."""

from __future__ import annotations

import csv
import io
import json
import os
import pwd
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from ....core.errors import InvalidInput, Unsupported
from ....core.host import Host
from ....hardware.cpu import cpulist
from ....system.systemd import Systemd
from ...runtime import cdi
from . import accounts
from .batch import Batch
from .events import Attempt
from .processes import MARKER
from .specs import TRIAL_VARIABLE, TaskSpec
from .supervisor import Order

# Resolved at once, as the link to the current agent may move while a batch runs.
IMPORT_ROOT = str(Path(__file__).parents[__name__.count(".")].resolve())
SUPERVISE = f"import sys; sys.path.insert(0, sys.argv[1]); from {__package__}.supervisor import main; main()"
INHERITED = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ")
# These would change what Docker's client does, and it runs as root, so they reach the container through a pipe.
AFFECTS_CLIENT = re.compile(r"PATH|HOME|TMPDIR|(LD|DOCKER|SSL|XDG)_.*|GO[A-Z]+|.*_PROXY", re.IGNORECASE)

Supervisor = subprocess.Popen[bytes]


def has_units(host: Host) -> bool:
    return Systemd(host).present and host.has_program("systemd-run")


def removal_command(attempt: Attempt) -> list[str]:
    return ["docker", "rm", "--force", f"farfleet-{attempt.token}"] if attempt.in_container else []


class Launcher:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        # By the systemd slice that they run in.
        self._spares: dict[str | None, Supervisor] = {}

    def spare(self, slice_name: str | None = None) -> Supervisor:
        """Return the supervisor that will get the next order."""
        if slice_name not in self._spares or self._spares[slice_name].poll() is not None:
            command = [sys.executable, "-I", "-X", "utf8", "-c", SUPERVISE, IMPORT_ROOT]
            is_service = self._batch.progress.assignment.settings.detached
            if (is_service or slice_name) and has_units(self._batch.host):
                # In a scope of its own it outlives the runner's unit, and at shutdown stops before what it uses.
                scope = ["--scope", "--quiet", "--collect", "--description=farfleet task"]
                scope += ["--property=After=docker.service remote-fs.target", f"--slice={slice_name or 'system.slice'}"]
                command = ["systemd-run", *scope, "--", *command]
            self._spares[slice_name] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, cwd="/", start_new_session=True
            )
        return self._spares[slice_name]

    def hand_over(self, order: Order, slice_name: str | None) -> Supervisor:
        supervisor = self._spares.pop(slice_name)
        # A supervisor that has died records no outcome, which counts as an interruption.
        with suppress(BrokenPipeError), cast(IO[bytes], supervisor.stdin) as pipe:
            pipe.write(json.dumps(order._asdict()).encode())
        self.spare(slice_name)
        return supervisor

    def close(self) -> None:
        while self._spares:
            _, supervisor = self._spares.popitem()
            supervisor.kill()
            supervisor.communicate()

    def order(self, spec: TaskSpec, attempt: Attempt, cpus: Sequence[int], slice_name: str | None) -> Order:
        settings, user = self._batch.progress.assignment.settings, accounts.account_of(spec)
        if settings.profiling:
            spec = replace(spec, env={**spec.env, TRIAL_VARIABLE: "1"})
        own = {"CUDA_VISIBLE_DEVICES": attempt.device, MARKER: attempt.token}
        order = Order(
            argv=spec.command,
            env={**self._environment(user), **spec.env, **own},
            input="",
            dir=accounts.directory_of(spec, user),
            user=accounts.credentials(user),
            log_user=accounts.credentials(accounts.account(settings.log_user)) if settings.log_user else None,
            cpus=cpus,
            timeout=spec.timeout,
            log=self._batch.progress.log_path(attempt.name),
            outcome=str(self._batch.outcome_path(attempt.token)),
            cleanup=removal_command(attempt),
        )
        return self._in_container(spec, order, attempt, slice_name) if spec.image else order

    def _environment(self, user: pwd.struct_passwd) -> dict[str, str]:
        identity = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
        if self._batch.progress.assignment.settings.detached:
            return {**{name: os.environ[name] for name in INHERITED if name in os.environ}, **identity}
        return {**os.environ, **(identity if user.pw_uid != os.geteuid() else {})}

    def _in_container(self, spec: TaskSpec, order: Order, attempt: Attempt, slice_name: str | None) -> Order:
        """No `env` value is put in Docker's arguments, because every user of the node can read those."""
        uid, gid, *groups = order.user
        environment = {
            **spec.env,
            "CUDA_VISIBLE_DEVICES": attempt.device,
            "NVIDIA_DRIVER_CAPABILITIES": ",".join(spec.capabilities),
            # Images ask for `all`, which NVIDIA's runtime would add to the device from CDI.
            "NVIDIA_VISIBLE_DEVICES": "void" if self._uses_cdi else attempt.device,
        }
        piped = {name: environment.pop(name) for name in spec.env if AFFECTS_CLIENT.fullmatch(name)}
        if name := next((name for name, value in piped.items() if "\n" in value), None):
            raise InvalidInput(f"a container's {name} cannot hold a line break", remedy="Correct the task's `env`.")
        argv = ["docker", "run", "--rm", "--init", f"--name={order.cleanup[-1]}", f"--user={uid}:{gid}"]
        argv += [f"--group-add={group}" for group in groups if group != gid]
        argv += [
            f"--device={cdi.qualified_name(self._batch.host, attempt.device)}" if self._uses_cdi else "--runtime=nvidia"
        ]
        argv += [word for name in environment for word in ("-e", name)]
        argv += ["--env-file=/dev/stdin"] if piped else []
        argv += [f"--cpuset-cpus={cpulist.render(order.cpus)}"] if order.cpus else []
        argv += [f"--cgroup-parent={slice_name}"] if slice_name else []
        argv += [f"--mount={_bind_mount(order.dir)}", f"--workdir={order.dir}"] if spec.dir else []
        return order._replace(
            argv=[*argv, "--", str(spec.image), *spec.command],
            env={**os.environ, **environment, MARKER: attempt.token},
            input="".join(f"{name}={value}\n" for name, value in piped.items()),
            dir="/",
        )

    @cached_property
    def _uses_cdi(self) -> bool:
        host = self._batch.host
        answer = host.query(["docker", "info", "--format", "{{json .}}"], check=False)
        info = json.loads(answer.stdout or "{}")
        if answer.returncode or not info.get("Runtimes"):
            raise Unsupported("Docker does not answer", remedy="Start it; `docker info` must work on the node.")
        if info.get("CDISpecDirs") and cdi.followers(host):
            return True
        if "nvidia" not in info["Runtimes"]:
            raise Unsupported(
                "Docker has neither the nvidia runtime nor a CDI specification that farfleet keeps current",
                remedy="Declare `farfleet_runtime: {engine: docker}`.",
            )
        return False


def _bind_mount(directory: str) -> str:
    """Docker reads a mount as a line of CSV."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={directory}", f"target={directory}"])
    return line.getvalue().removesuffix("\r\n")
