"""What Kubernetes accepts as a label."""

from __future__ import annotations

import re

OWN_PREFIX = "farfleet.node/"
MAX_NAME = 63
MAX_PREFIX = 253
NAME_RULE = f"up to {MAX_NAME} letters, digits, '-', '_' and '.', with a letter or digit at each end"

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?")
_DNS_PART = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?")


def is_value(text: str) -> bool:
    return len(text) <= MAX_NAME and (not text or _NAME.fullmatch(text) is not None)


def is_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    has_valid_prefix = len(prefix) <= MAX_PREFIX and all(map(_DNS_PART.fullmatch, prefix.split(".")))
    return bool(name) and is_value(name) and (not slash or has_valid_prefix)


def encode(text: str) -> str:
    """Make a profile's name or a CPU list legal. `+` becomes `.`, as in the NVIDIA device plugin's names."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text.replace("+", "."))


def is_within(key: str, *domains: str) -> bool:
    """Whether the key's prefix is one of the domains, or beneath one."""
    prefix = "." + key.rpartition("/")[0]
    return prefix.endswith(tuple(f".{domain}" for domain in domains))
