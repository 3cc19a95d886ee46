"""What the table and the Markdown both say. All of it is one line of plain text."""

from __future__ import annotations

from collections.abc import Iterator

from ansible_collections.farfleet.node.plugins.module_utils.core.steps import Disruption, Step

from .report import HostReport, Report


def printable(text: str) -> str:
    """A process's name, for one, is anyone's to choose, and may hold a terminal's control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def headline(report: Report) -> str:
    counted = ", ".join(f"{count:,} {state.label}" for state, count in report.counts.items() if count)
    return f"{len(report.hosts):,} host{'' if len(report.hosts) == 1 else 's'}: {counted}."


def stale_plans(report: Report) -> list[str]:
    return [printable(f"The plan {path} is missing or out of date.") for path in report.stale_plans]


def differing(host: HostReport) -> str:
    return ", ".join(dict.fromkeys(concern for concern, _ in host.steps))


def disruption(host: HostReport) -> str:
    if not host.steps:
        return ""
    return host.disruption.value.replace("_", " ") + (", after a drain" if host.needs_drain else "")


def details(host: HostReport) -> Iterator[tuple[str, str]]:
    """Yield a heading and a line for each thing to say."""
    # Several concerns may each plan the same step, such as installing the boot unit.
    steps: dict[str, str] = {}
    for concern, step in host.steps:
        steps.setdefault(_step(step), concern)
    lines = [
        *((concern, line) for line, concern in steps.items()),
        *(("in the way", obstacle) for obstacle in host.obstacles),
        *(("error", line) for error in host.errors for line in error.splitlines()),
        *(("warning", warning) for warning in host.warnings),
    ]
    return ((heading, printable(line)) for heading, line in lines)


def _step(step: Step) -> str:
    notes = [
        *([step.disruption.value.replace("_", " ")] if step.disruption != Disruption.NONE else []),
        *([f"needs {', '.join(step.needs)}"] if step.needs else []),
        *([f"in use by {', '.join(step.occupants)}"] if step.occupants else []),
    ]
    return f"{step.target}: {step.summary}" + (f" ({'; '.join(notes)})" if notes else "")
