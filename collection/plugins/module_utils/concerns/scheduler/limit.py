"""`max_unavailable`, for every scheduler."""

from __future__ import annotations

from collections.abc import Collection

from ...core.errors import Refused


def require_room(node_name: str, drained: Collection[str], max_unavailable: int) -> None:
    """`drained` holds the other nodes that farfleet has out of service."""
    if len(drained) >= max_unavailable:
        raise Refused(
            f"refusing to drain, because max_unavailable is {max_unavailable} and farfleet has already drained "
            + ", ".join(sorted(drained)),
            where=node_name,
            remedy="Repair and converge those nodes, resume them with farfleet.node.drain, or raise `max_unavailable`.",
        )
