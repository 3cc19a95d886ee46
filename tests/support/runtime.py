"""A simulated node with a container engine, driven through the container_runtime module."""

import json
import os
import signal
import subprocess

import tomlkit

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from farfleet.simulator import engines, systemd, toml_text
from tests.support.stand_ins import is_stand_in, run_in_process

DAEMON_JSON = "/etc/docker/daemon.json"
CONFIG_TOML = "/etc/containerd/config.toml"
SPECIFICATION = "/var/run/cdi/nvidia.yaml"
NVIDIA_RUNTIME = "/usr/bin/nvidia-container-runtime"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
RUNC_V2 = "io.containerd.runc.v2"
LINUX_V1 = "io.containerd.runtime.v1.linux"


def cri_config(*parts, default=None, version=2, **settings):
    """A containerd configuration whose CRI plugin has these `settings`, and `parts` in its containerd table."""
    section = {"default_runtime_name": default} if default else {}
    for part in parts:
        toml_text.overlay(section, part)
    plugin = {**settings, "containerd": section}
    return tomlkit.dumps({"version": version, "plugins": {engines.CRI_PLUGINS[version]: plugin}})


def runtime(name, kind=RUNC_V2, **options):
    return {"runtimes": {name: {"runtime_type": kind, **({"options": options} if options else {})}}}


def site_config(version):
    """A containerd configuration with comments and settings of the site's."""
    plugin = f'plugins."{engines.CRI_PLUGINS[version]}"'
    return (
        "# Managed by the platform team\n"
        + f"version = {version}\n" * (version > 1)
        + 'root = "/srv/containerd"  # the large disk\n\n'
        + f"[{plugin}]\n  max_container_log_line_size = 4242\n\n"
        + f'[{plugin}.containerd.runtimes.runc]\n  runtime_type = "io.containerd.runc.v2"\n'
        + f"  # kubelet needs this\n  [{plugin}.containerd.runtimes.runc.options]\n    SystemdCgroup = true\n\n"
        + '[debug]\n  level = "warn"\n'
    )


REGISTRY_FRAGMENT = (
    '# Mirrors\nversion = 2\n[plugins."io.containerd.grpc.v1.cri".registry]\n  config_path = "/etc/certs.d"\n'
)


class Site:
    def __init__(self, node):
        self.node = node
        self.root = node.root
        self.commands = []

    def run_stand_ins_in_process(self, monkeypatch):
        """Spare each command the start of a Python, and note it in `commands`."""
        really_run = subprocess.run

        def run(argv, **options):
            self.commands.append(list(argv))
            return run_in_process(argv) if is_stand_in(self.node, argv[0]) else really_run(argv, **options)

        monkeypatch.setattr(subprocess, "run", run)

    def install(self, engine, files=None, **options):
        for path, text in (files or {}).items():
            self.write(path, text)
        engines.install(self.node, engine, **options)

    def use_real(self, program):
        self.node.remove_program(program.name)
        (self.node.folder / "bin" / program.name).symlink_to(program)

    def write(self, path, text):
        self.node.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.node.path(path).write_bytes(text.encode())

    def read(self, path):
        return self.node.path(path).read_bytes().decode() if self.node.path(path).exists() else None

    def parsed(self, path):
        text = self.read(path)
        return json.loads(text) if path.endswith(".json") else tomlkit.parse(text).unwrap()

    def attempt(self, *, check=False, allow=(), **options):
        with self.node.activate():
            return agent.handle(Request("runtime", options, Policy.from_json({"allow": allow})), check_mode=check)

    def killed_at(self, change, **options):
        """Run in a child that is killed just before its nth change to the node. Return whether it got that far."""
        child = os.fork()
        if child:
            status = os.waitpid(child, 0)[1]
            assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL)
            return os.WIFSIGNALED(status)
        changes = iter(range(change))

        def require_writable(host):
            if next(changes, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            Host.require_writable = require_writable
            self.converge(**options)
            os._exit(0)
        finally:
            os._exit(1)

    def converge(self, **options):
        result = self.attempt(**options)
        assert not result.get("failed"), result["msg"]
        return result

    def refusal(self, **options):
        """Return the message of a run that fails and leaves the site's files as they were."""
        before = self.files("etc")
        result = self.attempt(**options)
        assert result.get("failed")
        assert self.files("etc") == before
        return result["msg"]

    def files(self, *folders):
        found = (path for folder in folders for path in (self.root / folder).rglob("*"))
        return {str(path.relative_to(self.root)): path.read_bytes() for path in found if path.is_file()}

    def running_with(self, engine):
        return engines.running_with(self.root, engine)

    def jobs(self):
        return [call for call in systemd.calls(self.root) if not call.startswith("reset-failed")]


def actions(result):
    return [step["action"] for step in result["steps"]]
