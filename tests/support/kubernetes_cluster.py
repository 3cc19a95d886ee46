"""A real kube-apiserver, etcd, controller-manager and scheduler on loopback, with pretend kubelets."""

import base64
import json
import os
import secrets
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.core.waiting import wait_for
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Cluster, is_ready
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.errors import Rejected
from tests.support.certificates import make_certificate
from tests.support.kubernetes_mock import kubeconfig, save

PROGRAMS = Path(__file__).parents[2] / "build/kubernetes/bin"
CONTROLLERS = (
    "daemonset,deployment,replicaset,statefulset,job,disruption,garbagecollector,serviceaccount,namespace,"
    "resourceclaim-controller"
)
# What a test may leave behind, by API group.
CLEARED = {
    "apps": ("daemonsets", "deployments", "replicasets", "statefulsets"),
    "batch": ("jobs",),
    "policy": ("poddisruptionbudgets",),
    "resource.k8s.io": ("resourceclaimtemplates", "resourceclaims", "resourceslices", "deviceclasses"),
}
CAPACITY = {"cpu": "4", "memory": "8Gi", "pods": "110"}
# QEMU's user network shows the host's loopback here.
HOST_FROM_GUEST = "10.0.2.2"
START_TIMEOUT = 180
# `nobody` has no rights until a test binds a role to it.
USERS = {"admin": "system:masters", "nobody": "visitors"}


def free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def write_kubeconfig(path, server, token, authority=None):
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    return save(path, kubeconfig(cluster, {"token": token}))


def pod_path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _killed(pod):
    ended = {"ready": False, "restartCount": 0, "image": "none", "state": {"terminated": {"exitCode": 143}}}
    statuses = [{"name": container["name"], **ended} for container in pod["spec"]["containers"]]
    return {"phase": "Failed", "containerStatuses": statuses} if pod["status"]["phase"] != "Succeeded" else {}


class KubernetesCluster:
    """`kubeconfig` and `api` are the administrator's. A test may replace `pod_starts` and `pod_stops`."""

    def __init__(self, folder):
        self.folder = folder
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self.kubeconfig = folder / "admin.kubeconfig"
        # Whether a pod becomes Ready, and whether a deleted one goes away.
        self.pod_starts = self.pod_stops = lambda pod: True
        self._real_nodes, self._processes = set(), {}

    def add_node(self, name, labels=None, resources=None):
        """`resources` are offered beside CPUs and memory, as in {"nvidia.com/gpu": "1"}."""
        offer = CAPACITY | (resources or {})
        ready = {"conditions": [{"type": "Ready", "status": "True"}], "capacity": offer, "allocatable": offer}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
        self.api.create("/api/v1/nodes", {"metadata": metadata, "status": ready})

    def admit_guest(self, node_name):
        """Return a kubeconfig's text for a real kubelet in a QEMU guest, and leave that node's pods to it."""
        self._real_nodes.add(node_name)
        document = json.loads(self.kubeconfig.read_text())
        document["clusters"][0]["cluster"] = {
            "server": self.api.server.replace("127.0.0.1", HOST_FROM_GUEST),
            "tls-server-name": "kubernetes",
            "certificate-authority-data": base64.b64encode((self.folder / "certs/apiserver.crt").read_bytes()).decode(),
        }
        return json.dumps(document)

    def node(self, name):
        return self.api.get(f"/api/v1/nodes/{name}")

    def pods(self, **query):
        return self.api.items("/api/v1/pods", **query)

    def stream(self, target):
        """Return the open response to a GET, for a watch."""
        trust = ssl.create_default_context(cafile=self.folder / "certs/apiserver.crt")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = HTTPSConnection(self.api.server.removeprefix("https://"), context=trust)
        connection.request(
            "GET", target, headers={"Authorization": f"Bearer {self.tokens['admin']}", "Connection": "close"}
        )
        return connection.getresponse()

    def kubectl(self, *arguments, files=None):
        argv = [PROGRAMS / "kubectl", f"--cache-dir={self.folder}/cache", *arguments]
        environment = {**os.environ, "KUBECONFIG": str(files or self.kubeconfig)}
        return subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def wait_until(self, condition, timeout=90):
        assert not wait_for(lambda: [] if condition() else ["not yet"], timeout), "the cluster never got there"

    def reset(self):
        """Remove nodes, workloads and budgets, for the next test."""
        self.pod_starts = self.pod_stops = lambda pod: True
        for group, plurals in CLEARED.items():
            for plural in plurals:
                for thing in self.api.items(f"/apis/{group}/v1/{plural}"):
                    namespace = thing["metadata"].get("namespace")
                    scope = f"/apis/{group}/v1" + (f"/namespaces/{namespace}" if namespace else "")
                    self.api.delete(
                        f"{scope}/{plural}/{thing['metadata']['name']}", {"propagationPolicy": "Background"}
                    )
        self.api.delete("/api/v1/nodes")

        def no_pods_left():
            return not [self.api.delete(pod_path(pod), {"gracePeriodSeconds": 0}) for pod in self.pods()]

        self.wait_until(no_pods_left)

    def start(self, stack):
        folder = self.folder
        etcd, peer, secure = (f"127.0.0.1:{port}" for port in free_ports(3))
        make_certificate(folder, "accounts")
        # It signs client certificates.
        make_certificate(folder, "clients")
        (folder / "tokens.csv").write_text("".join(f"{self.tokens[u]},{u},{u},{USERS[u]}\n" for u in USERS))
        for user, token in self.tokens.items():
            write_kubeconfig(folder / f"{user}.kubeconfig", f"https://{secure}", token, folder / "certs/apiserver.crt")
        self._spawn(
            stack,
            f"etcd --data-dir=etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd}"
            f" --listen-peer-urls=http://{peer} --unsafe-no-fsync",
        )
        self._spawn(
            stack,
            f"kube-apiserver --etcd-servers=http://{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
            f" --endpoint-reconciler-type=none --secure-port={secure.split(':')[1]} --cert-dir=certs"
            " --token-auth-file=tokens.csv --client-ca-file=clients.crt --authorization-mode=RBAC --allow-privileged"
            " --service-account-key-file=accounts.crt --service-account-signing-key-file=accounts.key"
            " --service-account-issuer=https://localhost --service-cluster-ip-range=10.96.0.0/24"
            " --disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        # The controller manager gives up on an API server that is not ready within 10 s.
        self.wait_until(lambda: self._is_up() and not self.kubectl("get", "--raw=/readyz").returncode, START_TIMEOUT)
        common = f"--kubeconfig={self.kubeconfig.name} --leader-elect=false --secure-port=0"
        self._spawn(stack, f"kube-controller-manager {common} --controllers={CONTROLLERS}")
        self._spawn(stack, f"kube-scheduler {common}")
        stopping = threading.Event()
        kubelets = threading.Thread(target=self._pretend, args=[stopping], daemon=True)
        kubelets.start()
        stack.callback(kubelets.join)
        stack.callback(stopping.set)

    def _spawn(self, stack, command):
        program, *arguments = command.split()
        assert (PROGRAMS / program).exists(), "run tests/system/setup/kubernetes.sh"
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen([PROGRAMS / program, *arguments], cwd=self.folder, stdout=log, stderr=log)
        self._processes[program] = process
        stack.callback(process.wait)
        stack.callback(process.kill)

    def _is_up(self):
        for program, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{program}.log").read_text()[-2000:]
        with suppress(FarfleetError):
            self.api = Cluster(str(self.kubeconfig)).connect()
            return all(self.api.get(f"/api/v1/namespaces/{name}") for name in ("default", "kube-system"))

    def _pretend(self, stopping):
        while not stopping.wait(0.2):
            for pod in self.pods(fieldSelector="spec.nodeName!="):
                if pod["spec"]["nodeName"] not in self._real_nodes:
                    # The pod may have gone since it was listed.
                    with suppress(Rejected):
                        self._advance(pod)

    def _advance(self, pod):
        if pod["metadata"].get("deletionTimestamp"):
            if self.pod_stops(pod):
                # A Job's finalizer keeps its pod until the kubelet has reported the end.
                if pod["metadata"].get("finalizers"):
                    self.api.patch(f"{pod_path(pod)}/status", {"status": _killed(pod)})
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                self.api.delete(pod_path(pod), options)
        elif pod["status"]["phase"] in ("Pending", "Running") and not is_ready(pod) and self.pod_starts(pod):
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.api.patch(f"{pod_path(pod)}/status", {"status": status})


@contextmanager
def running_cluster(folder):
    with ExitStack() as stack:
        cluster = KubernetesCluster(folder)
        cluster.start(stack)
        yield cluster
