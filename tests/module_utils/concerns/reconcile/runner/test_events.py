"""A runner of an earlier release may share a journal with this one, so each must read what the other writes."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import events
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import Progress
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import BatchReport

PLACE = '["GPU-1", "1g.6gb", 0, 1]'
ATTEMPT = (
    f'{{"name": "a", "token": "t", "content": "c", "place": {PLACE}, "device": "MIG-1", "supervisor": [7, 9, "boot"], '
    '"started": 5.0, "cpus": [1], "in_container": false, "planned_seconds": 2.0, "ended": null}'
)
LINES = [
    '{"event": "runner", "at": 5.0, "process": null}',
    '{"event": "runner", "at": 5.0, "process": [7, 9, "boot"]}',
    f'{{"event": "create", "at": 5.0, "place": {PLACE}}}',
    f'{{"event": "changed", "at": 6.0, "action": "create", "place": {PLACE}, "began": 5.0}}',
    f'{{"event": "start", "at": 5.0, "attempt": {ATTEMPT}}}',
    '{"event": "end", "at": 6.0, "name": "a", "began": 5.0, "outcome": "done", "exit_code": 0, "reason": ""}',
    '{"event": "end", "at": 6.0, "name": "a", "began": 5.0, "outcome": "failed", "reason": "timed out after 1 s"}',
    '{"event": "end", "at": 6.0, "name": "a", "outcome": "interrupted", "reason": "was interrupted"}',
    '{"event": "fail", "at": 5.0, "names": ["a"], "reason": "has no instance"}',
    '{"event": "cancel", "at": 5.0, "names": ["a"]}',
    '{"event": "retry", "at": 5.0, "names": ["a"]}',
    '{"event": "problem", "at": 5.0, "text": "in use"}',
    '{"event": "finish", "at": 5.0}',
]


@pytest.mark.parametrize("line", LINES)
def test_an_event_is_written_as_it_was_read(line, monkeypatch):
    monkeypatch.setattr(events.time, "time", lambda: 5.0)

    assert json.dumps(events.to_json(events.from_json(json.loads(line)))) == line


def test_a_header_and_a_report_are_written_as_they_were_read(night):
    night.run([("4g.24gb@0", ["a"])])
    night.hand_over([("2g.12gb@0", ["b"])], earlier={"a": "4g.24gb@0"})
    header = json.loads((night.batch.folder / "journal.jsonl").read_text())
    status = night.status

    written = {"version": 1, "id": header["id"], "event": "plan", **Progress.from_header(header).to_header()}

    assert json.dumps(written) == json.dumps(header) and header["records"]["a"]["last"]
    assert BatchReport.from_json(status).to_json() == status
    # `idle` is the plan's, although nothing has run under this plan yet.
    assert (status["actual"][0]["instances"], status["actual"][0]["idle"]) == ([], False)
