import pytest
from click.testing import CliRunner

from farfleet.cli.main import cli
from farfleet.simulator import SimulatedNode
from tests.support.batches import NodeBatch, fork_runners, kill_batches


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    with SimulatedNode.create(tmp_path / "node", gpus=["A30", "A30"], systemd=False).activate() as node:
        yield NodeBatch(node, tmp_path)
        kill_batches(node)


def test_the_command_line_names_a_damaged_workload_after_acting_on_the_others(night, tmp_path, monkeypatch):
    fork_runners(monkeypatch)
    bad = NodeBatch(night.node, tmp_path, "bad")
    bad.hand_over({1: [("4g.24gb@0", ["x"])]})
    night.hand_over([("2g.12gb@0", ["a", "b"])])
    (bad.batch.folder / "journal.jsonl").write_text("")

    status, cancel = (CliRunner().invoke(cli, words) for words in (["status"], ["cancel", "--workload", "night"]))

    assert "night: stalled" in status.output and "bad: damaged" in status.output and status.exit_code
    assert "journal.jsonl: the journal is cut off" in " ".join(status.output.split()) + str(status.exception)
    assert (cancel.exit_code, night.statuses) == (0, dict.fromkeys("ab", "cancelled"))
