"""Manifests, plans and awkward text for `farfleet export kubernetes` and `farfleet export sbatch`."""

import json
import math

from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    Makespans,
    Plan,
    PlannedInstance,
    Run,
)
from farfleet.cli.main import cli

AWKWARD_NAMES = [
    "Train lr=0.1",
    "train-lr-0-1",
    "-x",
    "50%j \\ 'of' \"it\"",
    "$(touch no) `a`; b",
    "../训练",
    "a" * 200,
]
AWKWARD_WORDS = [
    *(
        "",
        " ",
        "--",
        "-n",
        ":",
        "::",
        "*",
        "~",
        "y",
        "No",
        "1e3",
        "0o7",
        "1_000",
        "007",
        "null",
        "2026-01-01",
        "<<",
        "=",
    ),
    *("$HOME", "$(TOKEN)", "$$(TOKEN)", "$$", "$", "$é", "`touch no`", "'", '"', "\\n", "%j", "env=A:B", "dir=/", "😀"),
    *("a\r\nb", "\n#SBATCH --hold\n#PBS -h\n", "\nEND\n", "\n---\nkind: Pod\n", "\x85\u2028\ufeff\x1b", "a: b # c"),
]


def export(*arguments):
    return CliRunner().invoke(cli, ["export", *map(str, arguments)], catch_exceptions=False)


def write_manifest(folder, tasks=(), services=(), name="batch"):
    path = folder / "workload.json"
    entries = {key: list(value) for key, value in (("tasks", tasks), ("services", services)) if value}
    path.write_text(json.dumps({"version": 1, "name": name, **entries}, indent=1))
    return path


def write_plan(folder, *gpus, static=True):
    """A GPU is a host, a model and its instances. Each is a profile, with a service's name or its tasks' times."""

    def instance(at, profile, work):
        if isinstance(work, str):
            return PlannedInstance(profile, at, 1, 0.0, math.inf, None, None, (), work)
        runs = tuple(Run(name, 0.0, seconds) for name, seconds in work.items())
        return PlannedInstance(profile, at, 1, 0.0, 0.0, None, None, runs)

    planned = tuple(
        GpuPlan(host, index, model, f"GPU-{index}", 8, tuple(instance(at, *each) for at, each in enumerate(instances)))
        for index, (host, model, *instances) in enumerate(gpus)
    )
    path = folder / "plan.json"
    path.write_text(json.dumps(Plan(static, "best", 0.0, Makespans(), planned).to_json()))
    return path
