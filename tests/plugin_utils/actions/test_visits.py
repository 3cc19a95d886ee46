"""A request's way to a simulated node, through the real module, with a shell in Ansible's place."""

import json
import shlex
import shutil
import subprocess

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.request import Request
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle
from ansible_collections.farfleet.node.plugins.plugin_utils.actions import crashes, forks, visits
from farfleet.simulator import SimulatedNode
from tests.support.fleet import CHECKOUT

INFO = Request("node_info")
LAYOUT = Request("mig", {"gpus": [{"devices": [0], "profiles": {"2g.12gb": 2}}]})


class ShellAction:
    host_name = "gpu-01"

    def __init__(self, node):
        self.node, self.python, self.check_mode = node, shlex.quote(str(node.python)), False
        self.module_runs, self.verbose_output = 0, ""

    def node_python(self, module):
        return self.python

    def show_if_verbose(self, text):
        self.verbose_output += text

    def run_module(self, name, arguments):
        self.module_runs += 1
        given = json.dumps({**arguments, "_ansible_check_mode": self.check_mode})
        source = (CHECKOUT / "collection/plugins/modules/agent.py").read_text()
        source = source.replace("<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>", given)
        done = subprocess.run(self.python, shell=True, input=source, capture_output=True, text=True)
        try:
            return json.loads(done.stdout.strip().rpartition("\n")[2])
        except ValueError:
            return {"failed": True, "rc": done.returncode, "module_stdout": done.stdout, "module_stderr": done.stderr}

    def runs_for(self, request):
        before = self.module_runs
        result = visits.visit(self, request)
        assert not result.get("failed"), result["msg"]
        return self.module_runs - before

    def at_start(self, code):
        """Have each of the node's Pythons run some code first."""
        [packages] = self.node.folder.glob("lib/*/site-packages")
        (packages / "at_start.py").write_text(f"import os, signal, sys\n{code}\n")
        # Debian's Python has a sitecustomize of its own, which would hide one here.
        (packages / "at_start.pth").write_text("import at_start\n")

    def in_agent(self, statement):
        """Run a statement in the agent's process as it turns to the GPUs."""
        hook = f"def hook(event, arguments):\n if event == 'import' and arguments[0] == 'pynvml': {statement}"
        self.at_start(f"{hook}\nsys.addaudithook(hook)")


@pytest.fixture(scope="module")
def shared_run_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture
def action(tmp_path, monkeypatch, shared_run_folder):
    monkeypatch.setattr(forks, "run_folder", lambda: shared_run_folder)
    made = ShellAction(SimulatedNode.create(tmp_path / "node", ["A30"]))
    made.host_name = tmp_path.name
    return made


def test_the_agent_is_sent_at_once_where_it_is_known_to_be_missing_and_not_once_it_is_stored(action):
    assert [action.runs_for(request) for request in (INFO, LAYOUT)] == [2, 1]
    shutil.rmtree(action.node.path(bundle.INSTALLED_AGENT).parent)
    assert action.runs_for(INFO) == 2


def test_a_damaged_agent_is_named_and_sent_again_but_a_preview_leaves_it(action, monkeypatch):
    warnings = []
    monkeypatch.setattr(visits, "warn", warnings.append)
    action.runs_for(LAYOUT)
    damaged = action.node.path(f"{bundle.INSTALLED_AGENT}/pynvml.py")
    damaged.write_text("")

    for action.check_mode in (True, False):
        assert damaged.read_text() == ""
        assert [step["action"] for step in visits.visit(action, LAYOUT)["steps"]] == ["install_agent"]

    assert damaged.read_bytes() == bundle.files()["pynvml.py"]
    assert "pynvml.py is empty" in warnings[0]


@pytest.mark.parametrize(
    ("statement", "cause", "remedy"),
    [
        (
            "raise KeyError('lost')",
            "farfleet's agent on the node crashed with KeyError: 'lost' (in at_start.py, line 3)",
            "-vvv",
        ),
        ("raise MemoryError", "farfleet's agent on the node crashed with MemoryError", "Free some memory"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "farfleet's agent on the node was killed by SIGKILL", "out-of-memory"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "farfleet's agent on the node was killed by SIGTERM", "journal"),
        ("os._exit(0)", "farfleet's agent on the node exited with status 0 and no result", "-vvv"),
        ("sys.exit('bad luck')", "status 1 and no result, after printing 'bad luck'", "-vvv"),
        (
            "os.kill(os.getppid(), signal.SIGKILL); os._exit(0)",
            "starts farfleet's agent was killed by SIGKILL",
            "memory",
        ),
    ],
)
def test_a_crash_has_a_cause_and_a_remedy(action, statement, cause, remedy):
    action.in_agent(statement)

    result = visits.visit(action, INFO)

    assert result["failed"] and result["error"]["kind"] == "crashed"
    assert cause in result["error"]["cause"] and remedy in result["error"]["remedy"]
    assert "Traceback" not in json.dumps(result)
    assert ("Traceback" in action.verbose_output) == statement.startswith("raise")


def test_an_interrupted_agent_is_left_to_undo_its_steps(action):
    undone = action.node.folder / "undone"
    action.in_agent(
        "\n  import time; os.kill(os.getppid(), signal.SIGINT); time.sleep(0.5)"
        f"\n  open({str(undone)!r}, 'w').close(); os.kill(os.getpid(), signal.SIGINT)"
    )
    assert "SIGINT" in visits.visit(action, INFO)["msg"] and undone.exists()


def test_what_else_is_printed_does_not_spoil_the_result(action):
    action.at_start(
        "if sys.argv[1:] == ['serve']:\n"
        " import atexit; os.write(1, b'{\\xff'); atexit.register(os.write, 1, b'{\"failed\": true}')"
    )
    assert len(visits.visit(action, INFO)["gpus"]) == 1


@pytest.mark.parametrize("version", [(3, 6, 15), (3, 8, 20)])
def test_an_old_python_is_named(action, version):
    action.at_start(f"sys.version_info = {version}")

    result = visits.visit(action, INFO)

    assert result["error"]["kind"] == "unsupported"
    assert "{}: the node's Python is {}.{}.{}".format(action.python, *version) in result["msg"]
    assert "3.9 or later" in result["msg"] and "ansible_python_interpreter" in result["msg"]


@pytest.mark.parametrize(
    ("python", "cause"),
    [("/no/python3", "cannot run this Python"), ("echo '{ motd'", "after printing '{ motd'"), ("false", "status 1")],
)
def test_an_interpreter_that_is_none_is_named(action, python, cause):
    action.python = python
    message = visits.visit(action, INFO)["msg"]
    assert cause in message and "ansible_python_interpreter" in message


def test_a_missing_sudo_is_not_taken_for_a_missing_python():
    error = crashes.module_failure("/usr/bin/python3", crashes.Ended(127, "", "sh: 1: sudo: not found"))
    assert "sudo: not found" in error.cause and "`become`" in error.remedy
