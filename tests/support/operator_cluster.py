"""A scripted API server for a page's scene, whose Nodes can be labelled and drained.

It stands in for the controllers too. After each request, a DaemonSet has a pod on each Node that it selects, and a
device plugin that has just started offers its simulated node's devices.
"""

import json
import re
import threading
from collections import Counter
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from tests.support import nvidia_pods
from tests.support.demand import container, owned_by
from tests.support.kubernetes_gpus import DEVICE_PLUGIN
from tests.support.kubernetes_mock import kubeconfig, mock_server, save, status

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
TOLERATIONS = {"tolerations": [{"operator": "Exists"}]}


class OperatorCluster:
    """Each of the stage's nodes joins it, and the stage's user gets a kubeconfig."""

    def __init__(self, stage, user=None, *, has_mig_manager=False):
        self._machines, self._uids, self._turn = stage.nodes, count(), threading.Lock()
        self._daemon_sets = {DEVICE_PLUGIN: nvidia_pods.operator_plugin("mixed")}
        if has_mig_manager:
            self._daemon_sets["nvidia-mig-manager"] = nvidia_pods.mig_manager()
        self.pods, self.nodes = {}, {}
        for template in self._daemon_sets.values():
            template["spec"] |= TOLERATIONS
        for name in stage.nodes:
            labels = {key: "true" for each in self._daemon_sets.values() for key in each["spec"]["nodeSelector"]}
            metadata = {"name": name, "labels": labels, "resourceVersion": "1"}
            self.nodes[name] = {"metadata": metadata, "spec": {}, "status": {**READY}}
        self.server = stage.enter_context(mock_server())
        self.server.otherwise = self._answer
        save(stage.home / ".kube/config", kubeconfig({"server": self.server.url}, user or {}, "production"))

    def add_replica(self, namespace, name, node, resource):
        template = nvidia_pods.template({}, container({resource: 1}))
        self._start(namespace, name, node, template, owned_by("StatefulSet", name.rpartition("-")[0]))

    def _start(self, namespace, name, node, template, owner):
        metadata = {"namespace": namespace, "name": name, "uid": str(next(self._uids)), **template["metadata"], **owner}
        self.pods[name] = {"metadata": metadata, "spec": {**template["spec"], "nodeName": node}, "status": READY}

    def _follow_daemon_sets(self):
        for node_name, node in self.nodes.items():
            for name, template in self._daemon_sets.items():
                pod = f"{name}-{node_name}"
                is_selected = template["spec"]["nodeSelector"].items() <= node["metadata"]["labels"].items()
                if is_selected == (pod in self.pods):
                    continue
                if is_selected:
                    self._start("gpu-operator", pod, node_name, template, owned_by("DaemonSet", name))
                else:
                    del self.pods[pod]
                if name == DEVICE_PLUGIN:
                    counts = _offer(self._machines[node_name]) if is_selected else {}
                    node["status"] |= {"capacity": counts, "allocatable": counts}

    def _answer(self, request):
        target = urlsplit(request.path)
        with self._turn:
            self._follow_daemon_sets()
            found = self._serve(request, target.path.split("/")[1:], dict(parse_qsl(target.query)))
            return status(404) if found is None else (200, json.dumps(found), {})

    def _serve(self, request, path, query):
        match request.command, path:
            case "GET", [*_, "nodes" | "pods" as plural]:
                items = [each for each in getattr(self, plural).values() if _is_listed(each, query)]
                return {"metadata": {}, "items": items}
            case "GET", [*_, "nodes", name]:
                return self.nodes.get(name)
            case "GET", [*_, "daemonsets", name]:
                return {"spec": {"template": self._daemon_sets[name]}}
            case "PATCH", [*_, "nodes", name]:
                self.nodes[name] = _patched(self.nodes[name], json.loads(request.body))
                return self.nodes[name]
            case ("DELETE", [*_, "pods", name]) | ("POST", [*_, "pods", name, "eviction"]):
                return self.pods.pop(name, None)
        return None


def _is_listed(thing, query):
    """It knows the selectors `KEY`, `KEY=VALUE` and `KEY in (VALUES)`, and of the fields only a pod's node."""
    node = re.search(r"spec\.nodeName=([^,]+)", query.get("fieldSelector", ""))
    key, *values = re.split(r"=| in \(|,", query.get("labelSelector", "").removesuffix(")"))
    labels = thing["metadata"]["labels"]
    has_label = not key or (labels.get(key) in values if values else key in labels)
    return has_label and (not node or thing["spec"]["nodeName"] == node[1])


def _patched(value, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    merged = {**(value or {}), **{key: _patched((value or {}).get(key), each) for key, each in patch.items()}}
    return {key: each for key, each in merged.items() if each is not None}


def _offer(machine):
    """What a device plugin with the strategy `mixed` makes of a node whose cards have MIG on."""
    profiles = Counter(device.name for card in range(len(machine.models)) for device in machine.devices(card))
    return {f"nvidia.com/mig-{profile}": str(number) for profile, number in profiles.items()}
