"""Hands a module's request to the agent. This file is all that travels with every module run."""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

AGENT_PACKAGE = "farfleet_agent"
AGENTS_DIR = "/var/lib/farfleet/agent"

# An action plugin checks the user's options against their schema and sends them on inside `request`.
ARGUMENT_SPEC = {"request": {"type": "str", "required": True, "no_log": True}}


def serve(module: Any) -> None:
    """Answer the request in an AnsibleModule's parameters, and exit."""
    request = json.loads(module.params["request"])
    source = Path(os.environ.get("FARFLEET_ROOT") or "/", AGENTS_DIR.lstrip("/"), request["digest"])
    if not os.access(source, os.R_OK | os.X_OK):
        if "archive" not in request:
            module.exit_json(changed=False, agent_missing=True)
        archive, source = Path(module.tmpdir, "agent.zip"), Path(module.tmpdir, "agent")
        archive.write_bytes(base64.b64decode(request["archive"]))
        shutil.unpack_archive(archive, source)
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(source))
    result = import_module(f"{AGENT_PACKAGE}.agent").serve(request["request"], check_mode=module.check_mode)
    for warning in result.pop("warnings", ()):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)
