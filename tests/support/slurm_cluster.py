"""Debian's real slurmctld and slurmd, authenticated by a private munge, for simulated nodes."""

import getpass
import os
import shlex
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.module_utils.core.waiting import wait_for
from tests.support.kubernetes_cluster import free_ports

BUILD = Path(__file__).parents[2] / "build"
RELEASES = {"22.05": BUILD / "slurm", "24.11": BUILD / "slurm-24.11"}


class SlurmCluster:
    """Every node has `gpus` GPUs in slurm.conf and in its own gres.conf, until a test says otherwise.

    `gpus` is a count, or a list with each one's type. `settings` go in slurm.conf.
    """

    def __init__(self, folder, names, gpus, release, settings=""):
        self.programs = RELEASES[release]
        assert self.programs.exists(), "run tests/system/setup/slurm.sh"
        self.folder, self.names, self.settings = folder, names, settings
        self.ports = dict(zip(["controller", *names], free_ports(len(names) + 1), strict=True))
        self.plugins = next(self.programs.glob("usr/lib/*/slurm-wlm"))
        libraries = f"{self.plugins}:{self.plugins.parent}"
        self.environment = {"LD_LIBRARY_PATH": libraries, "SLURM_CONF": str(folder / "slurm.conf")}
        self.expected, self.offered = dict.fromkeys(names, gpus), dict.fromkeys(names, gpus)
        self.daemons = {}

    def run(self, program, *arguments):
        argv = [self.programs / "usr/bin" / program, *arguments]
        done = subprocess.run(argv, env=os.environ | self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def state(self, name):
        """Such as ("drained", "its reason") or ("idle", "none"). 24.11 shows an idle node's last reason."""
        state, reason = self.run("sinfo", "--noheader", f"--nodes={name}", "--format=%T|%E").split("|")
        return state, "none" if state == "idle" else reason

    def start_job(self, name):
        self.run("salloc", "--no-shell", f"--nodelist={name}", "--gres=gpu:1", "--immediate=60")
        return self.run("squeue", "--noheader", f"--nodelist={name}", "--format=%i")

    def attach(self, node):
        """Put Slurm's client programs on a simulated node's PATH."""
        settings = " ".join(f"{key}={shlex.quote(value)}" for key, value in self.environment.items())
        for program in ("scontrol", "squeue"):
            launcher = node.folder / "bin" / program
            path = shlex.quote(str(self.programs / "usr/bin" / program))
            launcher.write_text(f'#!/bin/sh\n{settings} exec {path} "$@"\n')
            launcher.chmod(0o755)

    def user_environment(self):
        """Return an environment with sbatch and squeue. Jobs inherit it, so it cannot name another release's libc."""
        loader = next(self.plugins.parent.glob("ld-linux*"), None)
        libraries = shlex.quote(self.environment["LD_LIBRARY_PATH"])
        start = (
            f"{shlex.quote(str(loader))} --library-path {libraries}" if loader else f"env LD_LIBRARY_PATH={libraries}"
        )
        (self.folder / "bin").mkdir(exist_ok=True)
        for program in ("sbatch", "squeue"):
            path = shlex.quote(str(self.programs / "usr/bin" / program))
            write_atomically(self.folder / "bin" / program, f'#!/bin/sh\nexec {start} {path} "$@"\n'.encode(), 0o755)
        return {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "SLURM_CONF": self.environment["SLURM_CONF"]}

    def restart_controller(self):
        self._configure()
        self._restart("controller", "slurmctld", "-D")
        ping = [self.programs / "usr/bin/scontrol", "ping"]
        self.wait_until(lambda: b"UP" in subprocess.run(ping, env=self.environment, capture_output=True).stdout)

    def restart_slurmd(self, name):
        self._configure()
        self._restart(name, "slurmd", "-D", "-N", name, "-d", self.programs / "usr/sbin/slurmstepd")

    def wait_until(self, condition):
        assert not wait_for(lambda: [] if condition() else ["not yet"], 90), "Slurm never got there"

    def start(self, stack):
        stack.callback(lambda: [self._stop(name) for name in list(self.daemons)])
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(64))
        files = (f"--{name}={self.folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file"))
        self._restart("munge", "munged", "--foreground", "--force", f"--key-file={key}", *files)
        self.wait_until((self.folder / "munge.socket").exists)
        self.restart_controller()
        for name in self.names:
            self.restart_slurmd(name)
        self.wait_until(lambda: all(self.state(name)[0] == "idle" for name in self.names))

    def _restart(self, name, program, *arguments):
        self._stop(name)
        with (self.folder / f"{name}.log").open("a") as log:
            argv = [self.programs / "usr/sbin" / program, *arguments]
            self.daemons[name] = subprocess.Popen(argv, env=self.environment, stdout=log, stderr=log)

    def _stop(self, name):
        if daemon := self.daemons.pop(name, None):
            daemon.terminate()
            daemon.wait()

    def _write(self, name, text):
        # Another daemon may be reading it.
        write_atomically(self.folder / name, text.encode())

    def _configure(self):
        folder, user = self.folder, getpass.getuser()
        settings = (
            f"ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={self.ports['controller']}"
            f" SlurmUser={user} SlurmdUser={user} AuthInfo=socket={folder}/munge.socket PluginDir={self.plugins}"
            f" StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n MailProg=/bin/true"
            f" SlurmctldPidFile={folder}/controller.pid SlurmdPidFile={folder}/%n.pid"
            " CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
            " ProctrackType=proctrack/pgid TaskPlugin=task/none SelectType=select/cons_tres GresTypes=gpu"
            f" {self.settings}"
        ).split()
        nodes = [
            f"NodeName={name} NodeHostname={name} NodeAddr=127.0.0.1 Port={self.ports[name]} {_resources(gpus)}"
            for name, gpus in self.expected.items()
        ]
        self._write("slurm.conf", "\n".join([*settings, *nodes, "PartitionName=all Nodes=ALL Default=YES\n"]))
        # With v2, slurmd would ask this machine's systemd for a scope.
        self._write("cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        for number in range(8):
            (folder / f"gpu{number}").touch()
        lines = (
            f"NodeName={name} Name=gpu {device}\n"
            for name, gpus in self.offered.items()
            for device in _devices(gpus, folder)
        )
        self._write("gres.conf", "".join(lines))


def _resources(gpus):
    if isinstance(gpus, int):
        return f"Gres=gpu:{gpus}"
    return f"CPUs={2 * len(gpus)} Gres=" + ",".join(f"gpu:{kind}:{count}" for kind, count in Counter(gpus).items())


def _devices(gpus, folder):
    if isinstance(gpus, int):
        return [f"File={folder}/gpu[0-{gpus - 1}]"]
    return [f"Type={kind} File={folder}/gpu{number}" for number, kind in enumerate(gpus)]


@contextmanager
def running_slurm(folder, names, gpus, release="22.05", settings=""):
    with ExitStack() as stack:
        cluster = SlurmCluster(folder, names, gpus, release, settings)
        cluster.start(stack)
        yield cluster
