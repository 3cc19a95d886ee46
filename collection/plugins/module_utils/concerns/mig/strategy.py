"""What NVIDIA's Kubernetes device plugin can serve under each of its MIG strategies."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ...core.errors import InvalidInput
from ...hardware.gpu.model import Gpu

SETTING = "`farfleet_scheduler.mig_strategy`"
USE_MIXED = f"Set the strategy `mixed`, both in the device plugin and in {SETTING}."


def require_served(gpus: Iterable[Gpu], strategy: str | None) -> None:
    """Refuse a node's whole layout unless the strategy serves it."""
    # The model is part of the name: the plugin compares sizes, and one profile's size differs between models.
    layout = {
        str(gpu): [f"{device.name} ({gpu.model.key})" for device in gpu.devices] if gpu.mig_enabled else None
        for gpu in gpus
    }
    if error := unserved(layout, strategy):
        raise error


def unserved(layout: Mapping[str, Sequence[str] | None], strategy: str | None) -> InvalidInput | None:
    """`layout` has each GPU's device names, or None where MIG is off."""
    on = {gpu: names for gpu, names in layout.items() if names is not None}
    if not on or strategy is None:
        return None
    kinds = sorted({name for names in on.values() for name in names})
    split = ", ".join(name for name in kinds if re.match(r"\d+c\.", name))
    if strategy == "mixed":
        fault = f"it has no resource for the split compute instance {split}" if split else None
    elif strategy == "none":
        fault = f"it offers no MIG devices, and MIG would be on for {', '.join(on)}"
    else:
        fault = _fault_of_single(on, [gpu for gpu in layout if gpu not in on], kinds)
    if fault is None:
        return None
    remedy = "Use whole instances, and the strategy `mixed`." if split else USE_MIXED
    return InvalidInput(f"the MIG strategy `{strategy}` cannot serve this layout: {fault}", remedy=remedy)


def _fault_of_single(on: Mapping[str, Sequence[str]], off: Sequence[str], kinds: Sequence[str]) -> str | None:
    if len(kinds) > 1:
        return f"it serves only one kind of device on a node, and there would be {', '.join(kinds)}"
    if off:
        return (
            "it needs the same MIG mode on all GPUs of a node,"
            f" and MIG would be on for {', '.join(on)} and off for {', '.join(off)}"
        )
    empty = [gpu for gpu, names in on.items() if not names]
    return f"it needs a device on every GPU, and there would be none on {', '.join(empty)}" if empty else None
