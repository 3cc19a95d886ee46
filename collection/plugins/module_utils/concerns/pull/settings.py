"""What a node pulls, and how its last pull went. Options are stored here, so that none is written into a unit file."""

from __future__ import annotations

from ...core.store import STATE_DIR, StateFile

HOME = f"{STATE_DIR}/pull"
CHECKOUT = f"{HOME}/checkout"
SIGNERS = f"{HOME}/allowed_signers"
SETTINGS = StateFile("pull", mode=0o600)
LAST_PULL = StateFile("pull/last")
