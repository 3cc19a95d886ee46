"""The audit for programs: JSON, and a Prometheus text file."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .report import AuditReport, HostReport, HostState, layout

JSON_VERSION = 1


def as_json(report: AuditReport) -> str:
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


def as_prometheus(report: AuditReport) -> str:
    hosts = report.hosts
    pulled = [(host, host.last_pull) for host in hosts if host.last_pull]
    metrics = [
        _gauge("audit_timestamp_seconds", "When the audit ran.", [({}, report.time)]),
        _gauge("hosts", "Hosts in each state.", (({"state": state}, count) for state, count in report.counts.items())),
        _gauge("stale_plans", "Plan files that are missing or out of date.", [({}, len(report.stale_plans))]),
        _gauge(
            "host_state",
            "1 for the state that the host is in.",
            (({"host": host.name, "state": state}, host.state is state) for host in hosts for state in HostState),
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
