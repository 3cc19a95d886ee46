"""Print the tables of docs/planner.md: `python benchmarks/planner.py`. It takes about two minutes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from planner_cases import FLEETS, ONE_GPU, Case


@dataclass(frozen=True)
class Measured:
    bound: float
    makespans: dict[str, float]
    seconds: float
    megabytes: float


def measure(case: Case) -> Measured:
    """Run the command as a user would, so that start-up and reading count."""
    with tempfile.TemporaryDirectory() as folder:
        workload, out = Path(folder, "workload.json"), Path(folder, "plan.json")
        workload.write_text(json.dumps(case.manifest()))
        command = [sys.executable, "-m", "farfleet", "plan", str(workload), "--gpus", case.gpu_option, "--json"]
        with out.open("w") as output:
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"planning failed for {case}")
        plan = json.loads(out.read_text())
    return Measured(plan["lower_bound"], plan["makespans"], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def far_milliseconds(case: Case) -> float:
    """Return the best of five plannings in this process, without start-up and reading."""
    from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Document
    from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import parse_manifest
    from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
    from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
    from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan

    tasks, gpus = parse_manifest(Document(case.manifest(), "case")).tasks, parse_gpu_list(case.gpu_option)
    times = []
    for _ in range(5):
        began = time.process_time()
        make_plan(tasks, gpus, PlanOptions(algorithm="far"))
        times.append(time.process_time() - began)
    return min(times) * 1000


def title(case: Case) -> str:
    count = sum(case.gpus.values())
    return f"{case.tasks:,} tasks, {count} {'mixed GPUs' if len(case.gpus) > 1 else next(iter(case.gpus))}"


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_quality(name: str, cases: Sequence[Case]) -> None:
    rows = [measure(case) for case in cases]
    ways = ("timed", "static", "far", "unpartitioned")
    over = [f"{geometric_mean(row.makespans[way] / row.bound for row in rows):.3f}" for way in ways]
    seconds, megabytes = median(row.seconds for row in rows), max(row.megabytes for row in rows)
    print_row(name, *over, f"{seconds:.1f} s", f"{megabytes:.0f} MB")


def main() -> None:
    print_row("Case", "`best`", "Static", "`far`", "Whole GPUs", "CPU time", "Memory")
    print_row(*["---"] * 7)
    print_quality(f"{len(ONE_GPU)} cases of 8 to 35 tasks, 1 GPU", ONE_GPU)
    for case in FLEETS:
        print_quality(title(case), [case])
    print()
    print_row("Case", "`far`, planning alone")
    print_row("---", "---")
    for case in (Case({"A100-40GB": 1}, 35, spread="wide"), FLEETS[-1]):
        print_row(title(case), f"{far_milliseconds(case):,.1f} ms")


if __name__ == "__main__":
    main()
