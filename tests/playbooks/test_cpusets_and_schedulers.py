from farfleet.simulator import cgroups


def test_site_yml_makes_partitions_and_a_scheduler_file_that_boot_brings_back(fleet):
    variables = {
        "farfleet_cpusets": {"partitions": [{"name": "inference", "cores": 2, "near_gpu": 0}]},
        "farfleet_mig": {"gpus": [{"devices": "all", "profiles": {"2g.12gb": 2}}]},
        "farfleet_scheduler_config": {"format": "nomad", "devices": [0]},
    }
    node = fleet.add("n1", ["A30", "A30"], variables=variables, cores=4)
    run = fleet.site()
    assert run.of("cpuset")["n1"]["partitions"][0]["cpus"] == "2-3,10-11"
    assert run.of("scheduler_config")["n1"]["reserved_cores"] == "2-3,10-11"
    earlier = run.of("scheduler_config")["n1"]["ignored_gpu_ids"]
    assert sorted(earlier) == sorted(node.uuids(1).values())

    node.reboot()
    assert cgroups.state(node.root, "farfleet_inference.slice") == ("root", {2, 3, 10, 11})
    text = node.path("/etc/nomad.d/farfleet.hcl").read_text()
    assert [uuid in text for uuid in [*earlier, *node.uuids(1).values()]] == [False, False, True, True]
    assert fleet.site().changed == []
