from tests.support.kubernetes_mock import status
from tests.support.operator_cluster import OperatorCluster

VARYING = (r"(?<=127\.0\.0\.1:)\d+",)


def prepare(stage):
    stage.add("gpu-01", cores=1)
    stage.write("inventory/group_vars/gpu_nodes.yml", "farfleet_scheduler: {name: kubernetes}\n")
    server = OperatorCluster(stage, user={"tokenFile": "token"}).server
    serve = server.otherwise
    server.otherwise = lambda asked: serve(asked) if asked.headers["Authorization"] == "Bearer new" else status(401)
    stage.write(stage.home / ".kube/token", "expired")


def log_in(stage):
    stage.write(stage.home / ".kube/token", "new")
