"""Turns any name into one that Kubernetes and file systems take."""

import hashlib
import json
import re

# The longest that a Job's name and a label's value may be.
MAX_LENGTH = 63
HASH_DIGITS = 12
_PLAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_HASHED = re.compile(rf"(.*-)?[0-9a-f]{{{HASH_DIGITS}}}")


def safe_name(*parts: str, variant: str = "") -> str:
    """Join the parts with hyphens. A name that has to be altered, or has a `variant`, ends in a hash of the true one.

    The result depends on nothing else, so it stays the same when other work is added.
    """
    joined = "-".join(parts)
    if _PLAIN.fullmatch(joined) and len(joined) <= MAX_LENGTH and not _HASHED.fullmatch(joined) and not variant:
        return joined
    readable = re.sub(r"[^a-z0-9]+", "-", joined.lower())[: MAX_LENGTH - HASH_DIGITS - 1].strip("-")
    digest = hashlib.sha256(json.dumps([*parts, variant]).encode()).hexdigest()[:HASH_DIGITS]
    return f"{readable}-{digest}".lstrip("-")
