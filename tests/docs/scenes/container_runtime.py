from tests.docs.scenes._ssh import provide_ssh
from tests.support.runtime import DAEMON_JSON, Site


def prepare(stage):
    Site(stage.add("gpu-01", ["H100-80GB"])).install("docker", {DAEMON_JSON: '{\n  "log-driver": "journald"\n}\n'})
    provide_ssh(stage)
