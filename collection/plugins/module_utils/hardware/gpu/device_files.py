"""The files in /dev that work on a GPU or a MIG device must be allowed to open."""

from __future__ import annotations

from functools import lru_cache

from ...core.host import Host
from .model import Gpu

MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


def device_files(host: Host, gpu: Gpu) -> dict[str, list[str]]:
    """Return the files by the GPU's UUID or, with MIG on, by each MIG device's. One that is not listed is left out."""
    card = f"/dev/nvidia{gpu.minor}"
    if not gpu.mig_enabled:
        return {gpu.uuid: [card]}
    minors = _parse(host.read(MIG_MINORS) or "")
    files = {}
    for instance in gpu.instances:
        # The driver counts GPUs by their minor here, not by their index.
        parent = f"gpu{gpu.minor}/gi{instance.id}"
        for device in instance.devices:
            names = f"{parent}/access", f"{parent}/ci{device.id}/access"
            if device.uuid and all(name in minors for name in names):
                files[device.uuid] = [card, *(f"/dev/nvidia-caps/nvidia-cap{minors[name]}" for name in names)]
    return files


@lru_cache(maxsize=1)
def _parse(text: str) -> dict[str, str]:
    """Cached, because the file has thousands of lines and is the same for every GPU."""
    words = text.split()
    return dict(zip(words[::2], words[1::2]))
