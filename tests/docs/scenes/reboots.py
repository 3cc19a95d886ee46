from tests.docs.scenes._ssh import provide_ssh

VARYING = [r"^\d{4}-\d\d-\d\d [\d:]+ UTC", r"(?<=UTC  )\S+@\S+"]


def prepare(stage):
    stage.add("gpu-01", ["H100-80GB"])
    provide_ssh(stage)
