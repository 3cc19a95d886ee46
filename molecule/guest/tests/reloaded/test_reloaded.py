"""Why farfleet avoids reloading systemd."""


def test_the_reload_took_the_jobs_gpu_away(job_may_open_its_gpu):
    assert not job_may_open_its_gpu
