"""One request's way to a node's agent and back. module_utils/transport/bridge.py is the other end."""

import base64
import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

from ...module_utils.core.request import Request
from ...module_utils.transport import bridge, bundle, stored
from ..ansible_adapter.action import AnsibleAction, warn
from . import crashes
from .forks import once, turn

MODULE = "farfleet.node.agent"
# Read before Ansible forks. The module loads them in this order, and calls the last.
BRIDGE = [
    (f"farfleet_bridge.{path.stem}", path.read_text(encoding="utf-8"))
    for path in (Path(stored.__file__), Path(bridge.__file__))
]


def visit(action: AnsibleAction, request: Request) -> dict[str, Any]:
    """Return the agent's result, sending the agent along only if the node has no sound copy."""
    # A preview stores no agent on the node. This note saves each later task a first try without one.
    notes_key = f"agent-{hashlib.sha256(action.host_name.encode()).hexdigest()}"
    with turn(notes_key) as notes:
        known_need = notes.get("needs_agent_for")
    result = _send(action, request, known_need)
    visited = result.pop("visit", {})
    if "needs_agent_for" in visited and not visited.keys() & {"answered", "crash"}:
        result |= _send(action, request, visited["needs_agent_for"])
        visited = result.pop("visit", {})
    with turn(notes_key) as notes:
        notes["needs_agent_for"] = visited.get("needs_agent_for")
    if "damage" in visited:
        warn(
            f"{action.host_name}: farfleet's agent program on the node was damaged ({visited['damage']}),"
            " so a new copy was sent."
        )
    return result if "answered" in visited else _failure(action, result, visited)


def _send(action: AnsibleAction, request: Request, needs_agent_for: str | None) -> dict[str, Any]:
    message = {
        "oldest_python": crashes.OLDEST_PYTHON,
        "bridge": BRIDGE,
        "digest": bundle.digest(),
        "request": request.to_json(),
    }
    archive = _archive(with_bytecode=needs_agent_for == sys.implementation.cache_tag) if needs_agent_for else ""
    # Ansible rewrites certain words in a module's text, so no text of the user's may show.
    encoded = base64.b64encode(json.dumps(message).encode()).decode()
    return action.run_module(MODULE, {"request": encoded, "archive": archive})


def _failure(action: AnsibleAction, result: dict[str, Any], visited: dict[str, Any]) -> dict[str, Any]:
    python = action.node_python(MODULE)
    if "old_python" in visited:
        error = crashes.old_python(python, visited["old_python"])
    elif "crash" in visited:
        ended = crashes.Ended(**visited["crash"])
        action.show_if_verbose(ended.output)
        error = crashes.agent_crash(ended)
    else:
        ended = crashes.Ended(result.get("rc", 0), result.get("module_stdout", ""), result.get("module_stderr", ""))
        action.show_if_verbose(f"{result.get('msg', '')}\n{ended.output}")
        error = crashes.module_failure(python, ended)
    # The facts hold the interpreter that Ansible discovered.
    return {"ansible_facts": result.get("ansible_facts", {}), **error.as_result()}


def _archive(*, with_bytecode: bool) -> str:
    """A node with the controller's version of Python gets the bytecode too, and compiles nothing."""

    def pack() -> str:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=5) as zipped:
            for name, content in (bundle.files() | (bundle.bytecode() if with_bytecode else {})).items():
                zipped.writestr(name, content)
        return base64.b64encode(archive.getvalue()).decode()

    return str(once("compiled-agent" if with_bytecode else "agent", pack))
