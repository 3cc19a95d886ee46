"""The real API server, controllers and scheduler take what `farfleet export kubernetes` writes."""

from tests.support.exports import AWKWARD_NAMES, AWKWARD_WORDS, export, write_manifest, write_plan

SMALL, MEDIUM = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-2g.20gb"
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


def task(name, seconds, **more):
    return {"name": name, "image": "example.com/a:1", "seconds": seconds, **more}


def add_node(cluster, name, product, resources):
    cluster.add_node(name, {"nvidia.com/gpu.product": product}, resources)


def apply(cluster, tmp_path, *arguments):
    (tmp_path / "objects.yml").write_text(export("kubernetes", *arguments).stdout)
    done = cluster.kubectl("apply", "--validate=strict", "-f", tmp_path / "objects.yml")
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    return done.stdout


def owner(pod):
    labels = pod["metadata"]["labels"]
    return labels.get("farfleet.node/service") or labels["job-name"].removeprefix("batch-")


def bound(cluster):
    live = cluster.pods(fieldSelector="spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
    return [pod for pod in live if "deletionTimestamp" not in pod["metadata"]]


def wait_for_bound(cluster, count):
    cluster.wait_until(lambda: len(bound(cluster)) == count)
    return bound(cluster)


def test_the_objects_are_accepted_as_written_and_their_pods_are_bound(cluster, tmp_path):
    for name, product in (("h1", H100), ("h2", H100), ("a1", A100)):
        add_node(cluster, name, product, {SMALL: "7", MEDIUM: "2"})
    add_node(cluster, "no-gpu", "", {})
    words = [word for word in AWKWARD_WORDS if "$" not in word]
    own = {"command": words, "env": {"TOKEN": "hush"}, "dir": "/srv", "timeout": 600, "retries": 1, "cpus": 1}
    tasks = [task(name, {"1g": 5}) for name in AWKWARD_NAMES]
    tasks += [task(f"picky-{at}", {"A100-80GB": {"1g": 9}}, **own) for at in range(3)]
    chat = {"name": "chat", "image": "example.com/a:1", "replicas": 2, "size": "2g", "spare": True}
    plan = write_plan(
        tmp_path,
        ("h1", "H100-80GB", ("2g.20gb", "chat"), ("1g.10gb", dict.fromkeys(AWKWARD_NAMES, 5))),
        ("h2", "H100-80GB", ("2g.20gb", "chat")),
        ("a1", "A100-80GB", ("2g.20gb", "chat"), ("1g.10gb", {f"picky-{at}": 9 for at in range(3)})),
    )
    arguments = write_manifest(tmp_path, tasks, [chat]), "--plan", plan, "--mount-dirs"

    apply(cluster, tmp_path, *arguments, "--env-values")
    apply(cluster, tmp_path, *arguments)

    pods = wait_for_bound(cluster, len(tasks) + 3)
    assert sorted(pod["spec"]["nodeName"] for pod in pods if owner(pod) == "chat") == ["a1", "h1", "h2"]
    picky = [pod["spec"] for pod in pods if owner(pod).startswith("picky")]
    assert [(spec["nodeName"], spec["containers"][0]["args"]) for spec in picky] == [("a1", words)] * 3
    names = [job["metadata"]["annotations"]["farfleet.node/name"] for job in cluster.api.items(JOBS)]
    assert sorted(names) == sorted(each["name"] for each in tasks)
    assert "created" not in apply(cluster, tmp_path, *arguments)
    assert sorted(pod["metadata"]["uid"] for pod in cluster.pods()) == sorted(pod["metadata"]["uid"] for pod in pods)


def test_under_single_a_pod_finds_its_size_by_the_product(cluster, tmp_path):
    for name, suffix in (("small", "-MIG-1g.10gb"), ("large", "-MIG-3g.40gb"), ("whole", "")):
        add_node(cluster, name, H100 + suffix, {"nvidia.com/gpu": "7"})
    times = {f"t{at}": 5 for at in range(4)}
    path = write_manifest(tmp_path, [task(name, {"3g": 5}) for name in times])

    apply(cluster, tmp_path, path, "--gpus=H100-80GB:2", "--strategy=single")

    assert {pod["spec"]["nodeName"] for pod in wait_for_bound(cluster, 4)} == {"large"}


def test_tasks_are_ranked_by_length_and_the_shortest_gives_way_to_a_service(cluster, tmp_path):
    add_node(cluster, "n1", H100, {SMALL: "3"})
    times = {"middle": 20, "short": 10, "long": 30}
    tasks = [task(name, {"1g": seconds}) for name, seconds in times.items()]
    gpu = ("n1", "H100-80GB", ("1g.10gb", times))
    apply(cluster, tmp_path, write_manifest(tmp_path, tasks), "--plan", write_plan(tmp_path, gpu))
    priorities = {owner(pod): pod["spec"]["priority"] for pod in wait_for_bound(cluster, 3)}
    assert priorities == {"long": -1, "middle": -2, "short": -3}

    chat = {"name": "chat", "image": "example.com/a:1", "replicas": 1, "size": "1g"}
    plan = write_plan(tmp_path, (*gpu, ("1g.10gb", "chat")))
    apply(cluster, tmp_path, write_manifest(tmp_path, tasks, [chat]), "--plan", plan)

    cluster.wait_until(lambda: sorted(map(owner, bound(cluster))) == ["chat", "long", "middle"])
    # The task has no retry, and still waits to run again.
    cluster.wait_until(lambda: list(map(owner, cluster.pods(fieldSelector="spec.nodeName="))) == ["short"])
    assert not cluster.api.get(f"{JOBS}/batch-short")["status"].get("failed")
