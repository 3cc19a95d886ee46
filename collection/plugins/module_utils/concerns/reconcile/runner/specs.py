"""What a task runs, and the fingerprints that tell whether it has changed."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A file's name may have 255 bytes; the rest is for a hash and a suffix.
NAME_BYTES = 200
# Set to 1 for a trial. The runner adds it, so it is in no fingerprint.
TRIAL_VARIABLE = "FARFLEET_TRIAL"


class Fingerprint(NamedTuple):
    """Keyed with the node's secret, so that it cannot be used to guess an `env` value."""

    # Changes with anything that could change the task's result.
    content: str
    # Also changes with `timeout`, `retries` and `cpus`.
    spec: str


@dataclass(frozen=True)
class TaskSpec:
    command: tuple[str, ...] = ()
    image: str | None = None
    capabilities: tuple[str, ...] = ()
    dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str | None = None
    # A digest of the script that the command runs, where that is known.
    script: str = ""
    timeout: float | None = None
    retries: int = 0
    cpus: int = 0
    # Who handed the task over, and runs it if it names no `user`.
    # Left out of the fingerprint, so that another user's run does not repeat finished tasks.
    login: str = ""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> TaskSpec:
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "command": tuple(fields["command"]), "capabilities": tuple(fields["capabilities"])})

    def fingerprint(self, key: str) -> Fingerprint:
        content = [self.command, self.image, sorted(self.capabilities), self.dir, self.env, self.user, self.script]
        limits = [float(self.timeout or 0), self.retries, self.cpus]
        return Fingerprint(_keyed(key, content)[:20], _keyed(key, [content, limits])[:20])


def masked(key: str, nonce: str, salt: str) -> str:
    """Hide a node's key from all but the controller that chose `nonce`. Masking it again reveals it."""
    return f"{int(key, 16) ^ int(_keyed(nonce, salt), 16):064x}"


def profiling_name(workload: str) -> str:
    return f"{workload} (profiling)"


def is_by_hand(workload: str) -> bool:
    """True for the name of a batch of `farfleet run` or `farfleet profile`."""
    return workload.startswith("run on GPU")


def file_name(name: str) -> str:
    """Return a harmless file name that no other name maps to. Most names stay as they are."""
    escaped = re.sub(r"[%/]|^\.", lambda found: f"%{ord(found[0]):02X}", name).encode(errors="backslashreplace")
    if len(escaped) > NAME_BYTES:
        escaped = escaped[:NAME_BYTES] + b"%~" + hashlib.sha256(escaped).hexdigest()[:16].encode()
    return escaped.decode(errors="ignore")


def _keyed(key: str, value: Any) -> str:
    return hmac.new(key.encode(), json.dumps(value, sort_keys=True).encode(), "sha256").hexdigest()
