"""Runs a simulated node's programs in the test's own process, which spares each call the start of a Python."""

import io
import subprocess
from contextlib import redirect_stderr, redirect_stdout

from farfleet.simulator import programs, systemd


def is_stand_in(node, name):
    launcher = node.folder / "bin" / name
    return not launcher.is_symlink() and launcher.exists() and b"simulator.programs" in launcher.read_bytes()


def run_in_process(argv):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = programs.run(argv[0], list(argv[1:]))
    return subprocess.CompletedProcess(argv, status, out.getvalue(), err.getvalue())


def run_systemctl_in_process(node, monkeypatch):
    """With a fault injected it stays a process of its own, since it may hang and have to be killed."""
    really_run = subprocess.run

    def run(argv, **options):
        if argv[0] == "systemctl" and is_stand_in(node, "systemctl") and not (node.root / systemd.FAULTS).exists():
            return run_in_process(argv)
        return really_run(argv, **options)

    monkeypatch.setattr(subprocess, "run", run)
