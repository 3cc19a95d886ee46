"""What the first run did to the work that it found."""


def test_the_running_container_survived_the_runtime_change(host, job):
    assert host.check_output("docker inspect --format %s job", "{{.State.Status}} {{.State.Pid}}") == f"running {job}"


def test_it_still_has_its_gpu(job_may_open_its_gpu):
    assert job_may_open_its_gpu


def test_the_listed_service_was_stopped_before_the_mig_change_and_started_after_it(host):
    assert host.file("/root/evidence/monitor").content_string.splitlines() == ["start 0", "stop 0", "start 10"]
    assert host.service("monitor").is_running
