"""Declarations and Kubernetes objects for the MLU tests."""

DEFAULT = {"mode": "default", "plugin_version": "2.0.23"}
SHARING = {"mode": "dynamic-smlu", "plugin_version": "2.0.23", "scheduler": {"name": "hami", "version": "2.7.0"}}
ABSENT = {"state": "absent"}
MAIN = "cambricon-device-plugin-daemonset"
VMEMORY, VCORE, VMLU = (f"cambricon.com/{name}" for name in ("mlu.smlu.vmemory", "mlu.smlu.vcore", "vmlu"))


def their_daemonset(name=MAIN, container=None, **pod):
    """One that an administrator deployed, with a sidecar and settings of their own."""
    plugin = {
        "name": "cambricon-device-plugin-ctr",
        "image": "registry.example.com:5000/cambricon-device-plugin:v2.0.23",
        "command": ["/usr/bin/k8s-device-plugin"],
        "args": ["--log-level=debug", "-mode", "default", "--enable-device-type", "--mount-rpmsg"],
        "env": [{"name": "SITE_TOKEN", "value": "hunter2"}],
        "volumeMounts": [{"name": "sockets", "mountPath": "/var/lib/kubelet/device-plugins"}],
        **(container or {}),
    }
    spec = {
        "containers": [{"name": "logs", "image": "shipper:1", "args": ["--mode=tail"]}, plugin],
        "volumes": [{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
        **pod,
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system", "labels": {"example.com/team": "platform"}},
        "spec": {
            "selector": {"matchLabels": {"name": name}},
            "template": {"metadata": {"labels": {"name": name, "example.com/scrape": "yes"}}, "spec": spec},
        },
    }


def mlu_pod(limits, name="job", **spec):
    container = {"name": "main", "image": "job", "resources": {"limits": limits}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container], **spec}}
