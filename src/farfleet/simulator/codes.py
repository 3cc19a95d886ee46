"""NVML's return codes."""

from __future__ import annotations

from enum import IntEnum


class Code(IntEnum):
    SUCCESS = 0
    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NOT_FOUND = 6
    INSUFFICIENT_SIZE = 7
    DRIVER_NOT_LOADED = 9
    TIMEOUT = 10
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    OPERATING_SYSTEM = 17
    LIB_RM_VERSION_MISMATCH = 18
    IN_USE = 19
    MEMORY = 20
    INSUFFICIENT_RESOURCES = 23
    ARGUMENT_VERSION_MISMATCH = 25
    UNKNOWN = 999

    @property
    def text(self) -> str:
        return "In use by another client" if self is Code.IN_USE else self.name.replace("_", " ").title()


class Refusal(Exception):
    """The driver refuses a call. The library returns the code; stand-in programs print the reason."""

    def __init__(self, code: Code, reason: str = "") -> None:
        super().__init__(reason or code.text)
        self.code = code
