"""The objects that farfleet makes for the device plugin, and the settings that a mode needs in any DaemonSet."""

from ....module_utils.concerns.mlu.model import Version, find_version
from ...kubernetes.client import Object
from . import releases
from .options import MluOptions
from .podspec import LAST, POOL_LABEL, PROGRAM, TYPED_NAMES_FLAG, PodSpec, Settings

IMAGE = "cambricon-device-plugin"
RBAC = "rbac.authorization.k8s.io"
API_RULE = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch", "update", "patch"]}
HEALTH_PORT = 30107
FLAG_DEFAULTS = {"mode": "default", "min-dsmlu-unit": "0"}
# The plugin keeps its sMLU instances here, to make them again after a restart.
STATE_FOLDER = "/etc/cambricon"
NODE_NAME = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}}


def new_daemonset(declared: MluOptions) -> Object:
    """Return a group's DaemonSet, still without its `required_settings`."""
    container: Object = {
        "name": "cambricon-device-plugin-ctr",
        "image": IMAGE,
        "command": [PROGRAM],
        "args": ["--mode=default"],
        "env": [NODE_NAME],
        "securityContext": {"privileged": True},
        "resources": {"requests": {"cpu": "30m", "memory": "64Mi"}, "limits": {"memory": "2Gi"}},
    }
    if declared.version >= releases.CNMON_PATH_SINCE:
        container["args"].append("--cnmon-path=/usr/bin/cnmon")
    if declared.version >= releases.HEALTH_CHECK_SINCE:
        probe = {"path": "/healthz", "port": HEALTH_PORT}
        container["livenessProbe"] = {"httpGet": probe, "initialDelaySeconds": 60, "periodSeconds": 30}
    pod = {
        "priorityClassName": "system-node-critical",
        # The node selector already limits it to the group, whose nodes are often tainted to keep others off.
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "hostPID": True,
        "hostIPC": True,
        "containers": [container],
    }
    selector = {"app.kubernetes.io/name": IMAGE, "app.kubernetes.io/instance": declared.daemonset}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": declared.daemonset, "namespace": declared.namespace},
        "spec": {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": selector}, "spec": pod}},
    }


def required_settings(declared: MluOptions, spec: PodSpec, *, own: bool, account: str | None) -> Settings:
    """Return what must be set in `spec`. `account` is the service account to switch to, if any."""
    settings = _required_flags(declared, spec)
    if any(settings.values()) and not spec.words:
        # Arguments alone would replace the image's command.
        settings["command"] = [PROGRAM]
    if own:
        for inside, outside, since in releases.HOST_FOLDERS:
            settings |= _mount(spec, inside, outside) if declared.version >= since else {}
    if own or declared.image:
        settings["image"] = _image(declared, spec.container["image"])
    if account:
        settings |= {"serviceAccountName": account, "serviceAccount": account}
    if declared.mode in releases.API_MODES and not (spec.get("env NODE_NAME") or spec.flag("node-name")):
        settings["env NODE_NAME"] = [["env", LAST, NODE_NAME]]
    if declared.shares_dynamically:
        settings |= {"privileged": True, "hostPID": True, "hostIPC": True}
        settings |= _mount(spec, "/dev", "/dev") | _mount(spec, STATE_FOLDER, STATE_FOLDER)
    return settings


def service_account(declared: MluOptions, name: str) -> Object:
    metadata = _metadata(declared, name) | {"namespace": declared.namespace}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}


def grant(declared: MluOptions, account: str) -> list[Object]:
    """Return the role and binding that let an account read and write Nodes and Pods."""
    name = grant_name(declared.namespace, declared.daemonset)
    common = {"apiVersion": f"{RBAC}/v1", "metadata": _metadata(declared, name)}
    return [
        {"kind": "ClusterRole", **common, "rules": [API_RULE]},
        {
            "kind": "ClusterRoleBinding",
            **common,
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": declared.namespace}],
        },
    ]


def grant_name(namespace: str, daemonset: str) -> str:
    return f"farfleet:{namespace}:{daemonset}"


def path_of(thing: Object) -> str:
    version, metadata = thing["apiVersion"], thing["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{thing['kind'].lower()}s/{metadata['name']}"


def image_version(image: str) -> Version | None:
    return find_version(_split_image(image)[1].partition("@")[0])


def _metadata(declared: MluOptions, name: str) -> Object:
    return {"name": name, "labels": {POOL_LABEL: declared.daemonset}}


def _required_flags(declared: MluOptions, spec: PodSpec) -> Settings:
    values = {
        "mode": declared.mode,
        "min-dsmlu-unit": declared.memory_unit_mib if declared.shares_dynamically else None,
        "virtualization-num": declared.virtualization_num if declared.mode in ("env-share", "sriov") else None,
        "mlulink-policy": declared.mlulink_policy if declared.mode == "topology-aware" else None,
    }
    settings: Settings = {}
    for name, value in values.items():
        if value is not None and str(value) != (spec.flag(name) or FLAG_DEFAULTS.get(name)):
            settings |= _flag(spec, name, f"--{name}={value}")
    if declared.device_type:
        settings |= _flag(spec, TYPED_NAMES_FLAG, f"--{TYPED_NAMES_FLAG}")
    elif declared.shares_dynamically:
        settings[f"flag {TYPED_NAMES_FLAG}"] = []
    return settings


def _flag(spec: PodSpec, name: str, word: str) -> Settings:
    field, position, _ = (spec.get(f"flag {name}") or [["args", LAST, None]])[0]
    return {f"flag {name}": [[field, position, word]]}


def _mount(spec: PodSpec, inside: str, outside: str) -> Settings:
    sources = {volume["name"]: volume.get("hostPath", {}).get("path", "") for volume in spec.data.get("volumes", ())}
    mounts = spec.container.get("volumeMounts", ())
    present = next((mount for mount in mounts if mount["mountPath"].rstrip("/") == inside), None)
    is_from_host = present is not None and sources.get(present["name"], "").rstrip("/") == outside
    if present and is_from_host and not (inside == STATE_FOLDER and present.get("readOnly")):
        return {}
    name = "farfleet" + inside.replace("/", "-")
    volume = {"name": name, "hostPath": {"path": outside, "type": "DirectoryOrCreate"}}
    path = present["mountPath"] if present else inside
    return {
        f"mount {path}": [["volumeMounts", LAST, {"name": name, "mountPath": path}]],
        f"volume {name}": [["volumes", LAST, volume]],
    }


def _image(declared: MluOptions, present: str) -> str:
    repository, tag = _split_image(declared.image or present)
    if declared.image and tag:
        return declared.image
    return f"{repository}:v{declared.plugin_version.removeprefix('v')}"


def _split_image(image: str) -> tuple[str, str]:
    """Return the repository, and the tag or digest with its separator. A registry's port is no tag."""
    start = image.rfind("/") + 1
    end = next((position for position in range(start, len(image)) if image[position] in ":@"), len(image))
    return image[:end], image[end:]
