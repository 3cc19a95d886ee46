import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from rich.cells import cell_len
from rich.console import Console

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.gpu_list import parse_gpu_list
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PlanOptions
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.planning import make_plan
from farfleet.cli.plan import command
from farfleet.drawing import progress
from farfleet.drawing.gantt import write_gantt
from farfleet.drawing.report import plan_report
from tests.support.plans import gpu, task

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples/workloads"
AWKWARD = ["[bold]$x^$", "<a&b>", "模型"]


@pytest.fixture
def workload(tmp_path):
    tasks = [{"name": "wide", "seconds": {"4g": 10}}, *({"name": name, "seconds": {"1g": 20}} for name in AWKWARD)]
    path = tmp_path / "w.json"
    path.write_text(json.dumps({"version": 1, "tasks": tasks}))
    return path


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_the_report_shows_the_tree_the_chart_and_the_figures(workload):
    lines = run(workload, "--gpus", "a30", "--algorithm", "far").stdout.splitlines()
    assert lines[:2] == ["GPU 0 (A30): ends at 30.56 s", "└── 4g.24gb@0  0.13 to 10.13 s: wide"]
    assert all(line.startswith(("    ├── 1g.6gb@", "    └── 1g.6gb@")) for line in lines[2:5])
    assert {line.rpartition(": ")[2] for line in lines[2:5]} == set(AWKWARD)
    assert "│wide" in lines[6] and {cell_len(line) for line in lines[6:11]} == {80}
    assert lines[12] == "FAR's plan for 4 tasks on 1 GPU" and lines[13].startswith("Makespan 30.56 s, lower bound")


def test_the_report_names_idle_gpus_and_compares(workload):
    output = run(workload, "--gpus", "A30:6", "--static", "--effort", 0.1).stdout
    assert "No task for GPU" in output and "optimal" in output
    assert all(way in output for way in ("Repartitioning", "FAR", "Whole GPUs"))


def test_json_is_alone_on_standard_output_and_matches_the_file(workload, tmp_path):
    result = run(workload, "--gpus", "A30:1", "--json", "--out", tmp_path / "p.json", "--gantt", tmp_path / "p.PNG")
    assert json.loads(result.stdout) == json.loads((tmp_path / "p.json").read_text())
    assert (tmp_path / "p.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_chart_keeps_names_as_text_and_is_reproducible(workload, tmp_path):
    for name in ("a.svg", "b.svg"):
        run(workload, "--gpus", "A30:1", "--algorithm", "far", "--gantt", tmp_path / name)
    assert set(AWKWARD) <= set(svg_texts(tmp_path / "a.svg"))
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()


def test_a_chart_is_valid_whatever_a_host_is_called(tmp_path):
    plan = make_plan(
        [task("a", {"1g": 5})], [gpu("A30", node=name) for name in ("m", "n\ufffe\x01")], PlanOptions(algorithm="far")
    )
    write_gantt({"Planned": plan.gpus}, tmp_path / "a.svg")
    assert any(text.startswith("n\ufffd\ufffd") for text in svg_texts(tmp_path / "a.svg"))


def test_charts_of_a_busy_fleet(tmp_path):
    gpus = [gpu("A30", ("2g.12gb@0", 3), node=f"n{at // 8}", index=at % 8) for at in range(64)]
    plan = make_plan([task(f"t{at}", {"2g": 5}) for at in range(256)], gpus, PlanOptions(algorithm="far"))
    write_gantt({"Planned": plan.gpus, "Actual": plan.gpus[:1]}, tmp_path / "fleet.svg")
    assert {"Planned", "Actual", "earlier work", "n7 GPU 7  A30"} <= set(svg_texts(tmp_path / "fleet.svg"))
    console = Console(width=80, record=True)
    console.print(plan_report(replace(plan, static=True)))
    lines = console.export_text().splitlines()
    assert sum("█" in line for line in lines) == 16
    assert "... and 56 more GPUs; `farfleet plan --json` lists every GPU." in lines


def test_a_manifest_without_tasks_gives_an_empty_plan_and_chart(tmp_path):
    (tmp_path / "w.yml").write_text("{version: 1, tasks: []}")
    assert run(tmp_path / "w.yml", "--gpus", "A30", "--gantt", tmp_path / "c.svg").stdout == "No task for GPU 0.\n"
    assert "seconds" in svg_texts(tmp_path / "c.svg")


def test_an_output_never_replaces_the_workload_or_a_pipe(workload, tmp_path):
    before = workload.read_bytes()
    os.mkfifo(tmp_path / "pipe")
    for option, path, message in [
        ("--out", workload, "would overwrite the workload"),
        ("--out", tmp_path / "pipe", "not a regular file"),
        ("--gantt", tmp_path / "c.pdf", "SVG or PNG"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            run(workload, "--gpus", "A30", option, path)
    assert workload.read_bytes() == before and (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(
    "arguments",
    [[], ["w.yml"], ["w.yml", "-i", "hosts"], ["-i", "hosts", "--static"], ["w.yml", "--gpus", "A30", "--pool", "p"]],
)
def test_a_mix_of_offline_and_inventory_options_is_a_usage_error(arguments):
    assert run(*arguments).exit_code == 2


def test_the_gpu_list_takes_any_case_and_blanks():
    assert [(each.index, each.model.key) for each in parse_gpu_list("h100-80gb : 2, A30")] == [
        (0, "H100-80GB"),
        (1, "H100-80GB"),
        (2, "A30"),
    ]


def test_a_card_without_mig_is_one_slot_and_takes_only_what_fits_its_memory(tmp_path):
    tasks = [{"name": f"needs {gb}", "memory_gb": gb, "seconds": {"L4": {"whole": 5}}} for gb in (24, 25)]
    (tmp_path / "w.json").write_text(json.dumps({"version": 1, "tasks": tasks}))
    plan = json.loads(run(tmp_path / "w.json", "--gpus", "A30,l4/NO-MIG", "--json", "--effort", 0).stdout)
    [slot] = plan["gpus"][1]["instances"]
    assert (slot["profile"], len(slot["tasks"]), plan["makespan"]) == ("whole", 2, 10)
    with pytest.raises(InvalidInput, match=r"^[^\n]*'needs 25' fits nowhere.*the largest has 24 GB"):
        run(tmp_path / "w.json", "--gpus", "L4/no-mig/24gb:2")


def test_a_known_card_without_mig_keeps_its_name_and_memory():
    [(without,), (usual,)] = map(parse_gpu_list, ["a30/no-mig", "A30"])
    assert without.is_whole and without.model.key == "A30" and without.model.memory_mib == usual.model.memory_mib


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("H100-80G:1", "Did you mean H100-80GB"),
        ("L4:2", "not a known model.*L4/no-mig"),
        ("A100/40gb", "Did you mean A100-40GB"),
        ("L4/no-mig/0gb", "not a known model"),
        ("A30:0", "not MODEL:N"),
        ("A30:two", "not MODEL:N"),
        ("", "not MODEL:N"),
        ("A30:4096,A30:1", "over the limit"),
    ],
)
def test_a_bad_gpu_list_is_explained(text, message):
    with pytest.raises(InvalidInput, match=f"--gpus: .*{message}"):
        parse_gpu_list(text)


def test_a_long_run_reports_progress_on_standard_error(workload, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    result = run(workload, "--gpus", "A30", "--json", "--effort", 0.1)
    assert "Planning: timed plan, 100%" in result.stderr and json.loads(result.stdout)["version"] == 1


@pytest.mark.parametrize(
    ("name", "gpus"),
    [("one-gpu.yml", "H100-80GB:1"), ("mixed-pool.yml", "H100-80GB:1,A30:2"), ("services.yml", "H100-80GB:16")],
)
def test_the_examples_give_the_same_plan_in_another_process(name, gpus):
    arguments = [str(EXAMPLES / name), "--gpus", gpus, "--json", "--effort", "0.05"]
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": str(ROOT / "src")}
    other = subprocess.check_output([sys.executable, "-m", "farfleet", "plan", *arguments], env=environment, text=True)
    assert other == run(*arguments).stdout


def test_a_plan_of_services_and_tasks_names_each_replicas_service(tmp_path, workload):
    services = [{"name": name, "replicas": 1, "size": "1g"} for name in ("[red]a", "b")]
    workload.write_text(json.dumps({**json.loads(workload.read_text()), "services": services}))
    plan = json.loads(run(workload, "--gpus", "A30:2", "--json").stdout)
    named = [each["service"] for card in plan["gpus"] for each in card["instances"] if "service" in each]
    assert (sorted(named), plan["services"]["gpus"], plan["services"]["would_free"]) == (["[red]a", "b"], 1, 0)
    assert "replica of [red]a" in run(workload, "--gpus", "A30:2", "--gantt", tmp_path / "chart.svg").stdout
    assert ">[red]a<" in (tmp_path / "chart.svg").read_text()
