"""The examples at the end of a command's --help."""


def examples(*lines: str) -> str:
    """Return an epilog whose lines click does not wrap."""
    return "\n".join(["\b", "Examples:" if len(lines) > 1 else "Example:", *(f"  {line}" for line in lines)])
