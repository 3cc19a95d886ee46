"""The demand is edited at random while work comes and goes, on simulated nodes."""

from collections import Counter
from random import Random

import pytest

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput, Refused
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.report import describe_share
from tests.plugin_utils.concerns.reconcile.test_pool import Pool, serial_tasks

THROUGHPUT = {"1g": 10, "2g": 22}


def random_service(random, name):
    if random.random() < 0.25:
        return {"name": name, "rate": random.randint(10, 50), "throughput": THROUGHPUT, "one_size": True}
    size = random.choice(["1g", "1g", "2g", "4g", "whole", "1g.6gb+me"])
    count = random.randint(1, 4 if size == "1g" else 1)
    return {"name": name, "replicas": count, "size": size, "spare": random.random() < 0.15}


def is_met(service, replicas):
    by_host = Counter()
    for each in (each for each in replicas if each["service"] == service["name"]):
        by_host[each["host"]] += THROUGHPUT[each["placement"][:2]] if "rate" in service else 1
    lost = max(by_host.values(), default=0) if service.get("spare") else 0
    return by_host.total() - lost >= service.get("rate", service.get("replicas"))


def devices(pool):
    return {(*gpu, place): uuid for gpu, own in pool.uuids().items() for place, uuid in own.items()}


@pytest.mark.parametrize("seed", [1, 2])
def test_the_demand_is_met_or_refused_and_no_work_is_touched(tmp_path, seed):
    random, pool = Random(seed), Pool(tmp_path, a=["A30", "A30"], b=["A30"], c=["H100-80GB"])
    pool.strategy = ["mixed", "mixed", "single"][seed % 3]
    tasks = serial_tasks(2) if seed % 2 else []
    services, busy, filed, served = {}, {}, None, 0
    for _ in range(8):
        name = random.choice("wxyz")
        edited = {**services, name: random_service(random, name)}
        if len(edited) > 2 and random.random() < 0.3:
            del edited[random.choice(sorted(edited))]
        options = {"services": edited.values(), "prefer": random.choice(["least_change", "fewest_gpus"])}
        before = devices(pool)
        try:
            decision = pool.plan(tasks, filed=filed, **options)
        except (InvalidInput, Refused):
            continue
        results = pool.apply(decision)
        assert not [result["msg"] for result in results.values() if result.get("failed")]
        services, filed, served, now = edited, decision.plan, served + 1, devices(pool)

        replicas = [r for host in results for r in describe_share(decision.shares[host], results[host])["replicas"]]
        assert all(is_met(service, replicas) for service in services.values())
        assert len({each["uuid"] for each in replicas} - {None}) == len(replicas)
        assert busy.items() <= now.items()
        assert tasks or len(before.items() - now.items()) <= filed.figures.services.destroyed

        host = random.choice(sorted(pool.nodes))
        pool.nodes[host].release()
        busy = {place: uuid for place, uuid in busy.items() if place[0] != host}
        for each in (each for each in replicas if each["placement"] and random.random() < 0.3):
            pool.nodes[each["host"]].occupy(each["gpu"], each["placement"])
            busy[each["host"], each["gpu"], each["placement"]] = each["uuid"]
        again, _ = pool.converge(tasks, filed=filed, **options)
        assert devices(pool) == now
        filed = again.plan
    assert served > 3
