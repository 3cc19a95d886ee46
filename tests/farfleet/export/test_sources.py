"""Where an export's manifest and plan come from, and what is refused."""

import json

import pytest
import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from farfleet.simulator import GpuSpec
from tests.support.exports import export, write_manifest, write_plan

TASK = {"name": "a", "image": "i", "command": "a", "seconds": {"1g": 10}}
SERVICE = {"name": "chat", "image": "i", "replicas": 2, "size": "2g"}
GPU = ("n1", "H100-80GB", ("1g.10gb", {"a": 10}), ("2g.20gb", "chat"), ("2g.20gb", "chat"))


def refusal(tmp_path, *arguments):
    with pytest.raises(FarfleetError) as raised:
        export(*arguments, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    return str(raised.value)


@pytest.mark.parametrize(
    "arguments",
    [
        "kubernetes",
        "kubernetes w.yml",
        "kubernetes w.yml --gpus A30 --plan p.json",
        "kubernetes w.yml --gpus A30 --pool p",
        "kubernetes w.yml -i hosts",
        "kubernetes w.yml --gpus A30 --env-values --out secret.yml",
        "sbatch w.yml --gpus A30 --strategy single",
        "sbatch w.yml --gpus A30 --json",
        "slurm --gpus A30",
    ],
)
def test_wrong_usage(arguments):
    assert export(*arguments.split()).exit_code == 2


def test_all_faults_are_named_at_once_with_their_places(tmp_path):
    path = tmp_path / "w.yml"
    path.write_text(
        "version: 1\ntasks:\n"
        "  - {name: 'bare {n}', matrix: {n: [1, 2, 3]}}\n"
        "  - {name: boxed, image: 'i ', dir: here}\n"
        "  - {name: huge, image: i, command: a, seconds: {1g: 1}, memory_gb: 500}\n"
    )
    lines = refusal(tmp_path, "kubernetes", path, "--gpus=A30").splitlines()
    expected = [(3, "'bare {n}' has no image"), (4, "white space"), (4, "relative `dir`"), (5, "fits nowhere")]
    for line, (number, words) in zip(lines, expected, strict=True):
        assert line.startswith(f"{path}:{number}") and words in line
    lines = refusal(tmp_path, "sbatch", path, "--gpus=A30").splitlines()
    assert len(lines) == 3 and "'boxed' has no command, and Slurm starts no image" in lines[1]


@pytest.mark.parametrize(
    ("target", "entries", "message"),
    [
        ("sbatch", {"services": [SERVICE]}, "service 'chat' cannot go to Slurm"),
        ("kubernetes", {"services": [{"name": "s", "replicas": 1, "size": "1g"}]}, "service 's' has no image"),
        ("kubernetes", {"tasks": []}, "no task or service"),
    ],
)
def test_work_that_cannot_be_exported(tmp_path, target, entries, message):
    (tmp_path / "w.json").write_text(json.dumps({"version": 1, **entries}))
    assert message in refusal(tmp_path, target, tmp_path / "w.json", "--gpus=A30")


@pytest.mark.parametrize(
    ("tasks", "services", "message"),
    [
        ([TASK, {**TASK, "name": "b"}], [SERVICE], "task 'b' is not in"),
        ([], [SERVICE], "its task 'a' is not in the manifest"),
        ([TASK], [], "its service 'chat' is not in the manifest"),
        ([{**TASK, "seconds": {"2g": 10}}], [SERVICE], "cannot use 1g.10gb on H100-80GB"),
        ([{**TASK, "seconds": None, "memory_gb": 15}], [SERVICE], "cannot use 1g.10gb on H100-80GB"),
        ([{**TASK, "seconds": {"1g": 99}}], [SERVICE], "takes 99 s with 1g.10gb on H100-80GB, and 10 s in"),
        ([TASK], [{**SERVICE, "size": "3g"}], "cannot use 2g.20gb"),
        ([TASK], [{**SERVICE, "replicas": 3}], "a count of 3, and has 2"),
        ([TASK], [{**SERVICE, "replicas": 1}], "a count of 1, and has 2"),
        ([TASK], [{**SERVICE, "replicas": 1, "spare": True}], "spare replicas, and has too few"),
        ([TASK], [{"name": "chat", "image": "i", "rate": 9, "throughput": {"2g": 4}}], "a rate of 9, and has 8"),
    ],
)
def test_a_stored_plan_must_match_the_manifest(tmp_path, tasks, services, message):
    tasks = [{key: value for key, value in each.items() if value} for each in tasks]
    said = refusal(
        tmp_path, "kubernetes", write_manifest(tmp_path, tasks, services), "--plan", write_plan(tmp_path, GPU)
    )
    assert message in said and "Make the plan again" in said


def test_a_stored_plan_that_cannot_serve(tmp_path):
    path = write_manifest(tmp_path, [TASK], [SERVICE])

    def said(plan, *options):
        return refusal(tmp_path, "kubernetes", path, "--plan", plan, *options)

    assert "this plan is timed" in said(write_plan(tmp_path, GPU, static=False))
    assert "more than once" in said(write_plan(tmp_path, (*GPU, GPU[2])))
    assert "serves one profile on a node" in said(write_plan(tmp_path, GPU), "--strategy=single")
    assert "offers no 1g.10gb or 2g.20gb under the `none`" in said(write_plan(tmp_path, GPU), "--strategy=none")
    assert "this is not a plan" in said(path)
    assert "missing.json" in said(tmp_path / "missing.json")
    with pytest.raises(FarfleetError, match="would overwrite"):
        export("kubernetes", path, "--plan", tmp_path / "plan.json", "--out", path)


@pytest.mark.parametrize(
    ("model", "spelt", "resource", "gres_type"),
    [
        ("A100-80GB", "3g.39gb", "3g.40gb", "a100_3g.40gb"),
        ("GB200", "3g.95gb", "3g.95gb", "gb200_3g.93gb"),
        ("NVIDIA Prototype", "3g.30gb", "3g.30gb", "prototype_3g.30gb"),
    ],
)
def test_a_stored_plan_may_have_the_drivers_own_names(tmp_path, model, spelt, resource, gres_type):
    path = write_manifest(tmp_path, [{**TASK, "seconds": {"3g": 10}}])
    plan = write_plan(tmp_path, ("n1", model, (spelt, {"a": 10})))
    assert f"nvidia.com/mig-{resource}: 1" in export("kubernetes", path, "--plan", plan).stdout
    assert f"gpu:{gres_type}:1" in export("sbatch", path, "--plan", plan).stdout


def pods_of_jobs(text):
    jobs = (each for each in yaml.safe_load_all(text) if each["kind"] == "Job")
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in jobs}


def test_a_pool_gives_its_manifest_each_hosts_strategy_and_its_common_taints(fleet):
    reserved, repair = ({"key": key, "value": "x", "effect": "NoSchedule"} for key in ("pool", "repair"))
    for host, card, strategy, taints in (
        ("n1", "H800", "single", [reserved]),
        ("n2", "A30", "mixed", [reserved, repair]),
    ):
        scheduler = {"name": "kubernetes", "mig_strategy": strategy}
        fleet.add(host, [card], ["pool"], {"farfleet_scheduler": scheduler, "farfleet_labels": {"taints": taints}})
    tasks = [
        {"name": "big", "image": "i", "seconds": {"H100-80GB": {"3g": 9}}, "env": {"TOKEN": "{{ 'hu' ~ 'sh' }}"}},
        {"name": "small", "image": "i", "seconds": {"A30": {"1g": 5}}},
    ]
    workload = {"version": 1, "tasks": tasks}
    fleet.declare("pool", farfleet_reconcile={"workload": workload, "pool": "pool", "name": "nightly"})

    done = fleet.command("farfleet", "export", "kubernetes", "-i", "inventory.yml", "--pool", "pool")

    assert done.returncode == 0 and "not yet applied to n1, n2" in done.stderr, done.stderr
    assert "key: TOKEN" in done.stdout and "hush" not in done.stdout + done.stderr
    pods = pods_of_jobs(done.stdout)
    assert pods["nightly-big"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert '["NVIDIA-H800-MIG-3g.40gb"]' in json.dumps(pods["nightly-big"]["affinity"])
    assert pods["nightly-small"]["containers"][0]["resources"]["limits"] == {"nvidia.com/mig-1g.6gb": 1}
    assert pods["nightly-small"]["tolerations"] == [reserved]
    assert fleet.mutations() == {}


@pytest.mark.slow
def test_a_pool_keeps_its_older_slurm_types_and_is_refused_in_run_mode(fleet):
    node = fleet.add("n1", [GpuSpec("H20")], cores=1)
    node.path("/etc/slurm").mkdir()
    node.path("/etc/slurm/gres.conf").write_text("Type=h100_96gb")
    path = write_manifest(fleet.folder, [{"name": "a", "command": "true", "seconds": {"3g": 5}}])

    def exported(mode):
        fleet.declare("n1", farfleet_reconcile={"workload": path.name, "mode": mode})
        return fleet.command("farfleet", "export", "sbatch", "-i", "inventory.yml")

    assert "--gres=gpu:h100_3g.48gb:1" in exported("static").stdout
    refused = exported("run")
    assert (refused.returncode, refused.stdout) == (1, "") and "would run them twice" in refused.stderr
