"""The node's record of real runs."""

import json

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.member_answer import FinishedRun
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner import learning
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import Unsupported

ONE = [("1g.6gb@0", ["a"])]


def known(night):
    return learning.known(night.batch.store)


def test_only_an_attempt_that_succeeds_from_the_start_is_learnt_and_only_once(night, tmp_path):
    layout = [("2g.12gb@0", ["good", "bad", "flaky"])]
    flaky = {"command": ["sh", "-c", f"! mkdir {tmp_path}/checkpoint"], "retries": 1}
    tasks = {"bad": {"command": ["false"]}, "flaky": flaky}

    result = night.run(layout, tasks)
    night.run([("2g.12gb@0", [*layout[0][1], "later"])], tasks)

    assert result["flaky"]["status"] == "done"
    assert [(run.name, run.model, run.profile) for run in known(night)] == [
        ("good", "A30", "2g.12gb"),
        ("later", "A30", "2g.12gb"),
    ]
    assert known(night)[0].seconds == pytest.approx(
        result["good"]["actual_end"] - result["good"]["actual_start"], abs=0.01
    )


def test_the_record_keeps_only_the_latest_runs(night):
    names = [*(f"t{at}" for at in range(learning.MOST_RUNS)), *["nightly"] * 9]
    runs = [FinishedRun(at, name, "c", None, "A30", "1g.6gb", 1.0)._asdict() for at, name in enumerate(names, start=1)]
    learning.FILE.save(night.batch.store, {"runs": runs})

    night.run(ONE)

    kept = [run["name"] for run in learning.FILE.load(night.batch.store)["runs"]]
    assert kept == [*names[6 : learning.MOST_RUNS], *["nightly"] * 5, "a"]


def test_a_damaged_record_is_replaced_and_a_newer_one_is_kept(night):
    path = night.node.path(learning.FILE.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    run = FinishedRun(1, "a", "c", None, "A30", "1g.6gb", 1.0)._asdict()
    damaged = [None, [{}], [3], [{**run, "seconds": 0}], [{**run, "ended": None}], [{**run, "model": None}]]
    for text in ["", *(json.dumps({"version": 1, "runs": each}) for each in damaged)]:
        path.write_text(text)
        assert known(night) == []
    night.run(ONE)
    assert [each.name for each in known(night)] == ["a"]

    path.write_text('{"version": 2}')
    assert night.run([("1g.6gb@0", ["b"])])["b"]["status"] == "done" and path.read_text() == '{"version": 2}'
    with pytest.raises(Unsupported, match="newer farfleet"):
        known(night)
