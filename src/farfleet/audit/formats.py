"""The audit as JSON, as Markdown for a pull request, and as a Prometheus text file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..drawing.cards import slice_bar
from . import wording
from .report import HostReport, Report, Result, State, layout

JSON_VERSION = 1
# GitHub takes a comment of up to 65,536 characters.
MARKDOWN_LIMIT = 60_000


def as_json(report: Report) -> str:
    document = {
        "version": JSON_VERSION,
        "time": report.time,
        "counts": report.counts,
        "stale_plans": report.stale_plans,
        "hosts": {host.name: _json_host(host) for host in report.hosts},
    }
    return json.dumps(document, indent=2) + "\n"


def _json_host(host: HostReport) -> dict[str, Any]:
    declared = {gpu["uuid"]: gpu for gpu in host.declared_gpus}
    return {
        **{key: getattr(host, key) for key in ("state", "disruption", "needs", "needs_drain")},
        "steps": [{"concern": concern, **step.to_json()} for concern, step in host.steps],
        **{key: getattr(host, key) for key in ("diff", "obstacles", "errors", "warnings", "last_pull")},
        "gpus": [
            {
                **{key: gpu[key] for key in ("index", "uuid", "model", "owner")},
                "layout": layout(gpu),
                "declared_layout": layout(declared.get(gpu["uuid"], gpu)),
            }
            for gpu in host.gpus
        ],
    }


def as_markdown(report: Report) -> str:
    """Clean hosts are only counted, unless they have a warning."""
    shown = [host for host in report.hosts if host.state is not State.CLEAN or host.warnings]
    parts = ["## farfleet audit\n\n", *(f"{_escape(line)}\n\n" for line in wording.stale_plans(report))]
    parts.append(f"{wording.headline(report)}\n")
    if shown:
        parts.append("\n| Host | State | Differs in | Fixing it causes |\n|---|---|---|---|\n")
    for host in shown:
        cells = (host.name, host.state.label, wording.differing(host), wording.disruption(host))
        parts.append(f"| {' | '.join(map(_escape, cells))} |\n")
    text = ""
    for part in [*parts, *map(_markdown_host, shown)]:
        if len(text) + len(part) > MARKDOWN_LIMIT:
            return f"{text}\nThe rest would not fit in a comment. `farfleet audit --json` has all of it.\n"
        text += part
    return text


def _markdown_host(host: HostReport) -> str:
    present = {gpu["uuid"]: gpu for gpu in host.gpus}
    pictures = "".join(
        _picture(gpu, when)
        for each in host.declared_gpus
        for gpu, when in ((present[each["uuid"]], "now"), (each, "declared"))
    )
    lines = "".join(f"- **{_escape(heading)}**: {_escape(line)}\n" for heading, line in wording.details(host))
    return "\n".join(filter(None, [f"\n### {_escape(host.name)}\n", pictures, lines]))


def _picture(gpu: Result, when: str) -> str:
    """Indented, because no text can end such a code block from within its line."""
    return f"    GPU {gpu['index']} {when:8} {wording.printable(slice_bar(gpu))}\n"


def _escape(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|#!~&$]", r"\\\g<0>", wording.printable(text))
    # A backslash does not stop GitHub from notifying an @name or linking a URL; an empty comment inside does.
    return re.sub(r"(?<!\w)@|:(?=//)|www(?=\.)", r"\g<0><!-- -->", escaped)


def as_prometheus(report: Report) -> str:
    hosts = report.hosts
    pulled = [(host, host.last_pull) for host in hosts if host.last_pull]
    metrics = [
        _gauge("audit_timestamp_seconds", "When the audit ran.", [({}, report.time)]),
        _gauge("hosts", "Hosts in each state.", (({"state": state}, count) for state, count in report.counts.items())),
        _gauge("stale_plans", "Plan files that are missing or out of date.", [({}, len(report.stale_plans))]),
        _gauge(
            "host_state",
            "1 for the state that the host is in.",
            (({"host": host.name, "state": state}, host.state is state) for host in hosts for state in State),
        ),
        _gauge("host_steps", "Steps that would fix the host.", (({"host": h.name}, len(h.steps)) for h in hosts)),
        _gauge(
            "host_disruption",
            "1 for the worst disruption that fixing the host would cause.",
            (({"host": host.name, "disruption": host.disruption.value}, 1) for host in hosts if host.steps),
        ),
        _gauge("host_needs_drain", "1 if the fix takes a drain.", (({"host": h.name}, h.needs_drain) for h in hosts)),
        _gauge(
            "host_last_pull_timestamp_seconds",
            "When the host's last pull began.",
            (({"host": host.name}, pull["time"]) for host, pull in pulled),
        ),
        _gauge(
            "host_last_pull_failed",
            "1 if the host's last pull failed.",
            (({"host": host.name}, bool(pull["error"])) for host, pull in pulled),
        ),
    ]
    return "".join(f"{line}\n" for metric in metrics for line in metric)


def _gauge(name: str, meaning: str, samples: Iterable[tuple[Mapping[str, str], int]]) -> Iterator[str]:
    yield f"# HELP farfleet_{name} {meaning}"
    yield f"# TYPE farfleet_{name} gauge"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{_label(text)}"' for key, text in labels.items())
        yield f"farfleet_{name}{f'{{{pairs}}}' if pairs else ''} {int(value)}"


def _label(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
