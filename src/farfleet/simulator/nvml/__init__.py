"""A stand-in for libnvidia-ml.so.1 that serves NVML's C functions to ctypes."""
