import base64
import json
import re
from collections import Counter
from random import Random

import pytest
import yaml
from click.testing import CliRunner

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from farfleet.cli.main import cli
from farfleet.export.names import safe_name
from tests.support.exports import AWKWARD_NAMES, AWKWARD_WORDS, export, write_manifest, write_plan

H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"


def task(name, seconds=None, **more):
    return {"name": name, "image": "example.com/a:1", "seconds": seconds or {"1g": 10}, **more}


def service(name, **more):
    return {"name": name, "image": "example.com/a:1", **more}


def objects(*arguments, kind=None):
    return [
        each for each in yaml.safe_load_all(export("kubernetes", *arguments).stdout) if kind in (None, each["kind"])
    ]


def true_name(thing):
    return thing["metadata"]["annotations"]["farfleet.node/name"]


def pod(thing):
    return thing["spec"]["template"]["spec"]


def request(thing):
    """Return the pod's limits, and the products that it accepts."""
    rule = pod(thing).get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    products = rule["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] if rule else None
    return pod(thing)["containers"][0]["resources"]["limits"], products


def test_a_job_carries_its_task(tmp_path):
    own = {"command": "echo $HOME", "dir": "/srv", "cpus": 4, "timeout": 9.5, "retries": 2, "user": "ann"}
    path = write_manifest(tmp_path, [task("fit", {"3g": 60}, capabilities=["compute", "video"], **own)])
    done = export("kubernetes", path, "--gpus", "H100-80GB:1")
    priority, job = yaml.safe_load_all(done.stdout)
    assert (job["metadata"]["name"], job["spec"]["backoffLimit"]) == ("batch-fit", 2)
    assert pod(job) == {
        "restartPolicy": "Never",
        "priorityClassName": priority["metadata"]["name"],
        "activeDeadlineSeconds": 10,
        "containers": [
            {
                "name": "main",
                "image": "example.com/a:1",
                "args": ["sh", "-c", "echo $HOME"],
                "workingDir": "/srv",
                "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,video"}],
                "resources": {"limits": {"nvidia.com/mig-3g.40gb": 1, "cpu": 4}},
            }
        ],
    }
    assert "`user` is left out" in done.stderr and "--mount-dirs" in done.stderr

    (job,) = objects(path, "--gpus=H100-80GB:1", "--mount-dirs", "--no-priorities")
    assert pod(job)["volumes"][0]["hostPath"]["path"] == pod(job)["containers"][0]["volumeMounts"][0]["mountPath"]
    assert "priorityClassName" not in pod(job)


@pytest.mark.parametrize(
    ("gpus", "strategy", "size", "resource", "product"),
    [
        ("H100-80GB", "mixed", "1g.10gb+me", "nvidia.com/mig-1g.10gb.me", None),
        ("H100-80GB", "single", "1g.10gb+me", "nvidia.com/gpu", f"{H100}-MIG-1g.10gb.me"),
        ("H20", "single", "3g", "nvidia.com/gpu", "NVIDIA-H20-MIG-3g.48gb"),
        ("H100-80GB", "none", "7g", "nvidia.com/gpu", None),
        ("L4/no-mig", "mixed", "whole", "nvidia.com/gpu", None),
        ("L4/no-mig", "single", "whole", "nvidia.com/gpu", "NVIDIA-L4"),
    ],
)
def test_the_request_follows_the_strategy(tmp_path, gpus, strategy, size, resource, product):
    path = write_manifest(tmp_path, [task("a", {size: 5})])
    (job,) = objects(path, "--gpus", gpus, "--strategy", strategy, kind="Job")
    limits, products = request(job)
    assert limits == {resource: 1}
    assert product in products if product else products is None


def test_a_product_that_no_label_can_hold_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="too long for a label"):
        objects(write_manifest(tmp_path, [task("a")]), "--gpus=RTX-PRO-6000-MAX-Q", "--strategy=single")


def test_a_task_stays_off_a_model_that_it_has_no_time_for(tmp_path):
    path = write_manifest(tmp_path, [task("picky", {"H100-80GB": {"1g": 9}}), task("any"), task("guess", 5)])
    found = {true_name(job): request(job)[1] for job in objects(path, "--gpus=H100-80GB,A100-80GB", kind="Job")}
    assert H100 in found["picky"] and A100 not in found["picky"]
    assert found["any"] is found["guess"] is None


def test_a_node_with_two_models_gets_a_warning(tmp_path):
    path = write_manifest(tmp_path, [task("picky", {"H100-80GB": {"1g": 9}})])
    plan = write_plan(tmp_path, ("n1", "H100-80GB", ("1g.10gb", {"picky": 9})), ("n1", "A100-80GB", ("1g.10gb", {})))
    assert "n1: Kubernetes cannot tell apart" in export("kubernetes", path, "--plan", plan).stderr


def test_a_service_has_a_deployment_for_each_profile(tmp_path):
    services = [service("rank", rate=700, throughput={"1g": 180, "2g": 390}), service("chat", replicas=1, size="3g")]
    path = write_manifest(tmp_path, [task("a")], [services[0], {**services[1], "spare": True}])
    first = ("n1", "H100-80GB", ("2g.20gb", "rank"), ("1g.10gb", "rank"), ("3g.40gb", "chat"))
    second = ("n2", "A100-80GB", ("1g.10gb", "rank"), ("3g.40gb", "chat"), ("1g.10gb", {"a": 10}))
    _, *deployments, job = objects(path, "--plan", write_plan(tmp_path, first, second))
    assert [(each["metadata"]["name"], each["spec"]["replicas"], *request(each)) for each in deployments] == [
        ("batch-rank-1g-10gb", 2, {"nvidia.com/mig-1g.10gb": 1}, None),
        ("batch-rank-2g-20gb", 1, {"nvidia.com/mig-2g.20gb": 1}, None),
        ("batch-chat-3g-40gb", 2, {"nvidia.com/mig-3g.40gb": 1}, None),
    ]
    assert ["topologySpreadConstraints" in pod(each) for each in deployments] == [False, False, True]
    assert job["kind"] == "Job" and "n1" not in yaml.dump([deployments, job])


@pytest.mark.parametrize(
    ("throughput", "seconds"),
    [({"H100-80GB": {"1g": 2}, "A100-80GB": {"1g": 1}}, {"1g": 10}), ({"1g": 1.5}, {"H100-80GB": {"1g": 10}})],
    ids=["for their rate", "to leave a task its model"],
)
def test_replicas_stay_on_their_planned_models(tmp_path, throughput, seconds):
    path = write_manifest(tmp_path, [task("a", seconds)], [service("rank", rate=3, throughput=throughput)])
    first = ("n1", "H100-80GB", ("1g.10gb", "rank"), ("1g.10gb", {"a": 10}))
    plan = write_plan(tmp_path, first, ("n2", "A100-80GB", ("1g.10gb", "rank")))
    one, other = objects(path, "--plan", plan, kind="Deployment")
    assert sorted((H100 in request(each)[1], A100 in request(each)[1]) for each in (one, other)) == [(0, 1), (1, 0)]
    assert one["metadata"]["name"] != other["metadata"]["name"] and one["spec"]["selector"] != other["spec"]["selector"]


@pytest.mark.parametrize("count", [3, 10, 37])
def test_a_longer_task_comes_first_and_never_has_a_lower_priority(tmp_path, count):
    times = {f"t{at}": seconds for at, seconds in enumerate(Random(count).sample(range(1, 999), count))}
    path = write_manifest(tmp_path, [task(name, {"1g": seconds}) for name, seconds in times.items()])
    found = objects(path, "--plan", write_plan(tmp_path, ("n1", "A30", ("1g.6gb", times))))
    values = {each["metadata"]["name"]: each["value"] for each in found[:-count]}
    assert [true_name(job) for job in found[-count:]] == sorted(times, key=times.get, reverse=True)
    priorities = [values[pod(job)["priorityClassName"]] for job in found[-count:]]
    assert priorities == sorted(priorities, reverse=True)
    assert set(priorities) == set(range(-min(count, 10), 0))


def test_sweeps_and_tasks_without_times_export(tmp_path):
    sweep = {"name": "fit {lr}", "matrix": {"lr": [1, 2]}, "image": "a", "command": ["fit", "{lr}"]}
    jobs = objects(write_manifest(tmp_path, [sweep]), "--gpus=A30", kind="Job")
    assert {true_name(job): pod(job)["containers"][0]["args"][1] for job in jobs} == {"fit 1": "1", "fit 2": "2"}


def test_env_values_are_only_in_the_secret(tmp_path):
    envs = {
        "a": {"TOKEN": "hush-1", "SEED": "hush-2", "SEED__b": "hush-3", "NVIDIA_VISIBLE_DEVICES": "all"},
        "b": {"TOKEN": "hush-1", "SEED": "hush $(TOKEN)\n"},
    }
    arguments = write_manifest(tmp_path, [task(name, env=env) for name, env in envs.items()]), "--gpus=A30"
    done = export("kubernetes", *arguments)
    assert "hush" not in done.output and "Secret batch-env, with the keys SEED__a" in done.stderr
    assert "NVIDIA_VISIBLE_DEVICES in `env` is left out" in done.stderr
    del envs["a"]["NVIDIA_VISIBLE_DEVICES"]

    (secret,) = objects(*arguments, "--env-values")
    for job in objects(*arguments, kind="Job"):
        references = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in pod(job)["containers"][0]["env"][1:]}
        assert {each["name"] for each in references.values()} == {secret["metadata"]["name"]}
        values = {name: base64.b64decode(secret["data"][each["key"]]).decode() for name, each in references.items()}
        assert values == envs[true_name(job)]


def as_the_kubelet_reads(word):
    """It reads bytes, and takes the one after a lone $ for a whole character."""

    def replaced(found):
        return b"$" if found[1] == b"$" else b"a value" if len(found[1]) > 1 else b"$" + chr(found[1][0]).encode()

    return re.sub(rb"\$(\([^)]*\)|.)", replaced, word.encode(), flags=re.S).decode(errors="replace")


def test_any_text_reaches_the_container_as_written(tmp_path):
    chance = Random(1)
    words = [*AWKWARD_WORDS, *("".join(chance.choices("$$()aé \n", k=chance.randint(1, 7))) for _ in range(300))]
    path = write_manifest(tmp_path, [task(name, command=words) for name in AWKWARD_NAMES])
    jobs = objects(path, "--gpus=A30", kind="Job")
    assert sorted(map(true_name, jobs)) == sorted(AWKWARD_NAMES)
    assert list(map(as_the_kubelet_reads, pod(jobs[0])["containers"][0]["args"])) == words


def test_a_deployments_name_does_not_depend_on_what_is_known_of_the_boards(tmp_path):
    rank = service("rank", rate=21, throughput={"H100-80GB": {"1g": 2}, "A100-80GB": {"1g": 1}})
    path = write_manifest(tmp_path, services=[rank])
    first, second = (objects(path, "--gpus", gpus) for gpus in ("H100-80GB,A100-80GB", "H800,A800"))
    assert len(first) == 2 and list(map(request, first)) != list(map(request, second))
    assert [each["metadata"] for each in first] == [each["metadata"] for each in second]


def test_names_are_valid_and_distinct():
    chance = Random(2)
    names = {
        "".join(chance.choices("aA-_. é1", k=chance.randint(1, 5))) + chance.choice(["", "a" * 60]) for _ in range(3000)
    }
    # A name may also be the very one that another is turned into.
    names |= set(map(safe_name, names))
    safe = set(map(safe_name, names))
    assert len(safe) == len(names)
    assert all(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", each) for each in safe)


def test_names_stay_the_same_between_releases():
    """Else applying an export again would run its tasks again."""
    assert safe_name("nightly", "Train lr=0.1") == "nightly-train-lr-0-1-eb1720da0edc"


@pytest.mark.parametrize("seed", range(4))
def test_what_farfleet_plans_is_exported_alike_from_the_list_and_from_the_file(tmp_path, seed):
    chance, gpus = Random(seed), "H100-80GB:2x2,A100-80GB:1x2,A30:1x1"
    services = [
        service("count", replicas=chance.randint(1, 4), size=chance.choice(["1g", "2g"]), spare=bool(seed % 2)),
        service("memory", replicas=chance.randint(1, 2), memory_gb=chance.choice([5, 18, 35])),
        service(
            "rate", rate=chance.randint(2, 9), throughput={"H100-80GB": {"1g": 2, "2g": 5}, "A100-80GB": {"1g": 1}}
        ),
    ]
    tasks = [task(f"t{at}", chance.choice([30, {"1g": 9, "2g": 5}, {"A30": {"1g": 7}}])) for at in range(seed)]
    path, plan = write_manifest(tmp_path, tasks, services), tmp_path / "plan.json"
    CliRunner().invoke(cli, ["plan", str(path), "--gpus", gpus, "--static", "--out", str(plan)], catch_exceptions=False)

    found = objects(path, "--plan", plan)

    assert found == objects(path, "--gpus", gpus)
    planned, asked = Counter(), Counter()
    for instance in (each for gpu in json.loads(plan.read_text())["gpus"] for each in gpu["instances"]):
        for name in filter(None, [instance.get("service"), *(run["name"] for run in instance["tasks"])]):
            planned[name, f"nvidia.com/mig-{instance['profile']}"] += 1
    for thing in (each for each in found if each["kind"] != "PriorityClass"):
        asked[true_name(thing), *request(thing)[0]] += thing["spec"].get("replicas", 1)
    assert asked == planned
