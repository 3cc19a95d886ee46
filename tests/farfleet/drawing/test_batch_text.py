"""What `status` and the charts show of long batches with many tasks."""

import re
from itertools import product
from random import Random

import pytest
from rich.cells import cell_len
from rich.console import Console

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
    Run,
)
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.progress import STATUSES
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.runner.report import (
    BatchReport,
    TaskReport,
)
from farfleet.drawing.batches import chart_panels, status_report
from farfleet.drawing.gantt import write_gantt
from farfleet.drawing.short_names import ShortNames
from farfleet.drawing.terminal import TerminalChart

HOUR = 3600.0
SWEEP = [
    f"finetune-imagenet-{net}-lr{lr}-seed{seed}-final"
    for net, lr, seed in product(("resnet", "vit"), (0.1, 0.01), (1, 2))
]


def rendered(content, width=120):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(content)
    return capture.get().splitlines()


def batch(state="running", expected=5 * HOUR, **counts):
    def task(kind, at):
        status, ran = kind.replace("overdue", "running"), kind != "queued"
        times = at * 60.0, at * 60.0 + HOUR, HOUR / 2 if ran else None, HOUR if kind in ("done", "failed") else None
        place = 0, "GPU-0", "1g.6gb@0", None, None
        return TaskReport(f"{kind}-{at}", status, *place, *times, 1, None, "exited with 1", "log", kind == "overdue")

    tasks = [task(kind, at) for kind, count in counts.items() for at in range(count)]
    totals = {status: sum(each.status == status for each in tasks) for status in STATUSES}
    return BatchReport("night", state, False, totals, 4 * HOUR, 2.5 * HOUR, [], tasks, expected)


def test_thousands_of_tasks_fit_a_screen_or_two_and_hide_no_status():
    lines = rendered(status_report([("", batch(failed=2000, queued=3000, running=5, overdue=1, done=900))]), 200)

    assert lines[0].startswith("night: running; 3,000 queued, 6 running (1 overdue), 900 done, 2,000 failed; ")
    assert "expected to end in 2 h 30 min, at " in lines[0] and len(lines) < 60
    text = "\n".join(lines)
    assert "overdue-0 is overdue: it has run for 2 h." in text and "1,990 more failed tasks" in text
    assert re.search(r"^overdue-0 +overdue .* 0s to 1h +from 30m", text, re.M) and "running-4" in text


def test_totals_lead_and_promise_no_end_that_is_not_known():
    pool = [(f"gpu-{at}", batch(expected=(3 + at % 2) * HOUR, queued=30, running=2)) for at in range(200)]

    lines = rendered(status_report(pool))
    stalled = rendered(status_report([*pool, ("last", batch("stalled", queued=1))]))

    assert lines[0].startswith("6,400 tasks on 200 hosts: 6,000 queued, 400 running; expected to end in 1 h 30 min")
    assert len(lines) < 100 and stalled[0].endswith("1 of 201 batches stalled") and stalled[2].startswith("last: ")
    assert rendered(status_report(pool, unanswered=1))[0].endswith("; 1 host did not answer")


@pytest.mark.parametrize(
    ("names", "width", "expected"),
    [
        (SWEEP, 20, "…resnet-lr0.1-seed1…"),
        (SWEEP, 10, "resn…0.1…1"),
        (["train-0010", "train-0011"], 6, "…-0010"),
        (["pathfinder", "gaussian"], 6, "pathf…"),
        (["experimentalpha", "experimentbeta"], 6, "…alpha"),
        (["a-long-name-on-its-own"], 9, "a-long-…"),
    ],
)
def test_a_label_keeps_what_differs(names, width, expected):
    assert ShortNames(names).fit(names[0], width) == expected


def test_labels_always_fit_and_a_sweep_s_differ():
    random = Random(0)
    names = ["".join(random.choices("ab1.-_漢 ", k=random.randint(1, 30))) for _ in range(100)]
    short = ShortNames(names)

    assert all(cell_len(short.fit(name, width)) <= width for name in names for width in range(12))
    assert all(len({ShortNames(SWEEP).fit(name, width) for name in SWEEP}) == len(SWEEP) for width in range(8, 40))


def test_charts_tell_a_sweep_s_tasks_apart_and_count_in_hours(tmp_path):
    runs = tuple(Run(name, at * HOUR, (at + 1) * HOUR) for at, name in enumerate(SWEEP))
    gpu = GpuPlan("offline", 0, "L4", None, 1, (PlannedInstance("whole", 0, 1, None, 0.0, None, None, runs),))

    bars, axis = rendered(TerminalChart([gpu]))
    write_gantt({"": [gpu]}, tmp_path / "chart.svg")

    texts = re.findall(r">([^<]+)</text>", (tmp_path / "chart.svg").read_text())
    assert len(set(bars.split("│")[1:])) == len({text for text in texts if "…" in text}) == len(SWEEP)
    assert axis.endswith(" 8 h") and {"1 h", "8 h"} <= set(texts) and "seconds" not in texts


def test_a_plan_that_is_far_off_does_not_hide_what_happened(tmp_path):
    def gpu(seconds):
        instance = PlannedInstance("4g.24gb", 0, 4, None, 0.0, None, None, (Run("train", 0.0, seconds),))
        return GpuPlan("", 0, "A30", "GPU-0", 4, (instance,))

    report = batch(running=1)._replace(planned=[gpu(20 * HOUR)], actual=[gpu(20.0)])

    lines = rendered(status_report([("", report)]))
    write_gantt(chart_panels([report]), tmp_path / "chart.svg")

    assert any("train" in line for line in lines[lines.index("Actual") :]) and "20.00 s" in lines[-2]
    assert (tmp_path / "chart.svg").read_text().count(">train<") == 2


def test_the_totals_count_damaged_batches():
    lines = rendered(status_report([("a", batch("damaged", None)), ("b", batch("finished", None, done=2))]))

    assert lines[0] == "2 tasks on 2 hosts: 2 done; 1 of 2 batches damaged"
