"""A simulated node on which the cpuset module runs in process."""

import io
import subprocess
from contextlib import contextmanager, redirect_stdout

from ansible_collections.farfleet.node.plugins.module_utils import agent
from ansible_collections.farfleet.node.plugins.module_utils.concerns.cpusets.concern import boot_resources
from ansible_collections.farfleet.node.plugins.module_utils.core.converge import converge
from ansible_collections.farfleet.node.plugins.module_utils.core.host import Host
from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Policy
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from farfleet.simulator import GpuSpec, SimulatedNode, cgroups, systemd
from farfleet.simulator.programs import systemctl


class CpusetNode:
    def __init__(self, simulated):
        self.simulated = simulated
        self.root = simulated.root

    @classmethod
    @contextmanager
    def running(cls, folder, monkeypatch):
        gpus = [GpuSpec("H100-80GB", numa_node=0), GpuSpec("H100-80GB", numa_node=1)]
        node = cls(SimulatedNode.create(folder, gpus, cores=4))
        # Compiling the agent and starting a process for each systemctl would be most of a test's time.
        node.write(f"{bundle.INSTALLED_AGENT}/__main__.py", "")
        monkeypatch.setattr(Host, "query", lambda _, argv, **options: node._query(argv))
        monkeypatch.setattr(systemd, "spawn", lambda *_: _Echo())
        with node.simulated.activate():
            yield node

    def converge(self, *partitions, allow=(), check=False, **options):
        policy = Policy.from_json({"allow": allow})
        return agent.handle(Request("cpusets", {"partitions": list(partitions), **options}, policy), check_mode=check)

    def settle(self, *partitions, **options):
        """Converge, and require that a second run finds nothing to do."""
        result = self.converge(*partitions, **options)
        assert not result.get("failed"), result["msg"]
        assert self.converge(*partitions, **options)["steps"] == []
        return result

    def refused(self, *partitions, **options):
        """Return the result of a run that must fail alike in check mode, and leave everything as it was."""
        before = self.snapshot()
        previewed, result = (self.converge(*partitions, check=check, **options) for check in (True, False))
        assert result.get("failed") and not result["changed"]
        assert previewed["msg"] == result["msg"]
        assert self.snapshot() == before
        return result

    def reboot(self):
        """Return the errors of the resources that boot could not restore."""
        cgroups.boot(self.root)
        for marker in (self.root / systemd.ACTIVE_DIR).glob("*"):
            marker.unlink()
        host, errors = Host.local(read_only=False), []
        for resource in boot_resources(host):
            try:
                converge([resource], Policy(), check_mode=False, host=host)
            except agent.FarfleetError as error:
                errors.append(str(error))
        return errors

    def state(self, name=None):
        return cgroups.state(self.root, f"farfleet_{name}.slice" if name else "")

    def systemctl(self, *arguments):
        assert systemctl.main(list(arguments), self.root) == 0

    def write(self, path, text):
        self.simulated.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.simulated.path(path).write_bytes(text.encode())

    def snapshot(self):
        folders = ("etc", "var/lib/farfleet", "var/lib/kubelet", "sys/fs/cgroup")
        files = (path for folder in folders for path in (self.root / folder).rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): path.read_bytes() for path in files}

    def _query(self, argv):
        assert argv[0] == "systemctl"
        with redirect_stdout(io.StringIO()) as output:
            status = systemctl.main(list(argv[1:]), self.root)
        if status:
            raise agent.FarfleetError(f"`{' '.join(argv)}` exited with {status}", remedy="")
        return subprocess.CompletedProcess(argv, 0, output.getvalue(), "")


class _Echo:
    def wait(self):
        return 0
