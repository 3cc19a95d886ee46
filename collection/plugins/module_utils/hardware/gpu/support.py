"""What to do when the driver answers that it does not support MIG on a card."""

from __future__ import annotations

from .model import Gpu


def remedy(gpu: Gpu) -> str:
    if gpu.vgpu:
        return "This is a vGPU guest, so manage MIG on the hypervisor instead."
    driver = "Check the driver's version against the oldest that NVIDIA's MIG User Guide gives for this card."
    if "RTX" in gpu.name:
        return f"An RTX PRO card needs its display mode set to compute, with `displaymodeselector`. {driver}"
    return driver
