"""Simulated nodes: a stand-in NVML library, vendor programs and system files. See docs/simulator.md.

Python 3.9 and the standard library only, and nothing from the collection that it is there to test.
"""

from .node import Call, MigDevice, SimulatedNode
from .setup import GpuSpec

__all__ = ["Call", "GpuSpec", "MigDevice", "SimulatedNode"]
