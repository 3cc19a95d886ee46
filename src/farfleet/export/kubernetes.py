"""A Deployment for each profile of a service, and a Job for each task."""

import base64
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, Service, Task
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, some

from .environment import Environment
from .names import safe_name
from .planned import Exported, PlannedTask, PlannedWork, Work, called, entries, fault
from .requests import Request, Requests

Object = dict[str, Any]

PREFIX = "farfleet.node/"
PRODUCT_LABEL = "nvidia.com/gpu.product"
CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
# A pod's own value would replace the device that the kubelet gives it.
RESERVED = ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", CAPABILITIES)
# Priorities run from -1 down. Below -10, the cluster autoscaler would remove a node under a running task.
PRIORITIES = 10
HOW_TO_MAKE_SECRET = "To make it, export again with --env-values, and pipe that to `kubectl apply --server-side -f -`."


@dataclass(frozen=True)
class Kubernetes:
    priorities: bool = True
    mount_dirs: bool = False

    def faults(self, manifest: Manifest) -> Iterator[InvalidInput]:
        works = _works(manifest)
        for work in entries([each for each in works if not each.image]):
            yield fault(work, "has no image, and Kubernetes runs only containers", "Give it an `image`.")
        for work in entries([each for each in works if re.search(r"\s", each.image or "")]):
            yield fault(work, "has white space in its image's name", "Correct its `image`.")
        for work in entries([each for each in works if each.dir and not each.dir.startswith("/")]):
            yield fault(work, "has a relative `dir`, which a container cannot start in", "Give an absolute path.")

    def export(self, work: PlannedWork) -> Exported:
        requests, environment = Requests(work), Environment.of(_works(work.manifest), RESERVED)
        writer = _Writer(self, work, environment)
        ranks = _ranks(work.tasks) if self.priorities else {}
        deployments = [
            deployment
            for service in work.manifest.services
            for deployment in writer.deployments(service, requests.for_service(service))
        ]
        jobs = [
            writer.job(each, requests.for_task(each.task, each.device), ranks.get(each.task.name))
            for each in work.tasks
        ]
        header = [f"{counted(len(deployments), 'Deployment')} and {counted(len(jobs), 'Job')}, written by farfleet."]
        warnings = [*requests.warnings(), *environment.warnings(), *self._losses(work.manifest)]
        if environment.values:
            needs = f"pods need the Secret {_secret_name(work)}, with the keys {environment.listed}."
            header += [f"The {needs}", HOW_TO_MAKE_SECRET]
            warnings.append(f"the {needs} {HOW_TO_MAKE_SECRET}")
        classes = map(_priority_class, sorted(set(ranks.values())))
        return Exported("".join(f"# {line}\n" for line in header) + _dump([*classes, *deployments, *jobs]), warnings)

    def env_values(self, work: PlannedWork) -> str:
        values = Environment.of(_works(work.manifest), RESERVED).values
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        metadata = {"name": _secret_name(work), "labels": _labels(work)}
        return _dump([{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}])

    def _losses(self, manifest: Manifest) -> Iterator[str]:
        if named := [called(each) for each in entries([task for task in manifest.tasks if task.user])]:
            yield (
                "`user` is left out, because a pod cannot name a user of the node."
                f" The image's user runs {some(named, 3)}."
            )
        named = [called(each) for each in entries([work for work in _works(manifest) if work.dir])]
        if named and not self.mount_dirs:
            yield (
                f"`dir` is a folder of the image for {some(named, 3)}, and what is written there ends with the pod. "
                "To use the node's folder, add --mount-dirs."
            )


@dataclass(frozen=True)
class _Writer:
    settings: Kubernetes
    work: PlannedWork
    environment: Environment

    def deployments(self, service: Service, counts: Mapping[Request, int]) -> Iterator[Object]:
        of_kind = Counter(request.kind for request in counts)
        own = {**_labels(self.work), f"{PREFIX}service": safe_name(service.name)}
        for request, count in sorted(counts.items()):
            variant = f"{request.resource} {request.model}" if of_kind[request.kind] > 1 else ""
            profile = re.sub("[.+]", "-", request.kind.replace("-me", "-no-me"))
            name = safe_name(self.work.name, service.name, profile, variant=variant)
            selector = {**own, f"{PREFIX}deployment": name}
            pod = self._pod(service, request)
            if service.spare:
                # As a strict rule it would count the nodes that have no such slice, and leave replicas waiting.
                spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
                pod["topologySpreadConstraints"] = [{**spread, "labelSelector": {"matchLabels": own}}]
            yield {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": name, "labels": own, "annotations": {f"{PREFIX}name": service.name}},
                "spec": {
                    "replicas": count,
                    "selector": {"matchLabels": selector},
                    # The plan has no slice for one more replica, so an update must free one first.
                    "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
                    "template": {"metadata": {"labels": selector}, "spec": pod},
                },
            }

    def job(self, planned: PlannedTask, request: Request, rank: int | None) -> Object:
        task: Task = planned.task
        pod = {"restartPolicy": "Never", **self._pod(task, request)}
        if rank:
            pod["priorityClassName"] = _class_name(rank)
        if task.timeout:
            # On the pod it limits one attempt. On the Job it would count all of them, and the wait for a slice.
            pod["activeDeadlineSeconds"] = math.ceil(task.timeout)
        labels = _labels(self.work)
        annotations = {f"{PREFIX}name": task.name, f"{PREFIX}planned-seconds": f"{planned.seconds:.15g}"}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": safe_name(self.work.name, task.name), "labels": labels, "annotations": annotations},
            "spec": {
                "backoffLimit": task.retries,
                # A drain or a preemption uses up no retry.
                "podFailurePolicy": {
                    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
                },
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }

    def _pod(self, work: Work, request: Request) -> Object:
        secret = _secret_name(self.work)
        variables: list[Object] = [
            {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
            for variable, key in self.environment.keys[work.name].items()
        ]
        mounts = self.settings.mount_dirs and work.dir
        container = {
            "name": "main",
            "image": work.image,
            # As with `docker run`, the image's entry point stays.
            "args": [_unexpanded(word) for word in work.command],
            "workingDir": work.dir,
            "env": [{"name": CAPABILITIES, "value": ",".join(work.capabilities)}, *variables],
            "resources": {"limits": _without_empty({request.resource: 1, "cpu": work.cpus})},
            "volumeMounts": mounts and [{"name": "dir", "mountPath": work.dir}],
        }
        selection = {"matchExpressions": [{"key": PRODUCT_LABEL, "operator": "In", "values": list(request.products)}]}
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [selection]}}
        }
        pod = {
            "containers": [_without_empty(container)],
            "volumes": mounts and [{"name": "dir", "hostPath": {"path": work.dir, "type": "Directory"}}],
            "affinity": request.products and affinity,
            "tolerations": [
                {"key": taint.partition(":")[0], "value": value, "effect": taint.partition(":")[2]}
                for taint, value in self.work.taints.items()
            ],
        }
        return _without_empty(pod)


def _works(manifest: Manifest) -> list[Work]:
    return [*manifest.services, *manifest.tasks]


def _labels(work: PlannedWork) -> dict[str, str]:
    return {f"{PREFIX}workload": safe_name(work.name)}


def _secret_name(work: PlannedWork) -> str:
    return safe_name(work.name, "env")


def _without_empty(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value}


def _unexpanded(word: str) -> str:
    """The kubelet replaces $(NAME) and $$, and garbles a character outside ASCII that follows a single $."""
    return re.sub(r"\$(?=[$(]|[^\x00-\x7f])", "$$", word)


def _ranks(tasks: Sequence[PlannedTask]) -> dict[str, int]:
    """Rank the tasks that compete for one profile from 1, for the longest. Tasks of one length share a rank."""
    by_kind = defaultdict(list)
    for each in tasks:
        by_kind[each.device.kind].append(each)
    ranks = {}
    for rivals in by_kind.values():
        positions = {seconds: at for at, seconds in enumerate(dict.fromkeys(each.seconds for each in rivals))}
        for each in rivals:
            ranks[each.task.name] = 1 + positions[each.seconds] * PRIORITIES // max(len(positions), PRIORITIES)
    return ranks


def _class_name(rank: int) -> str:
    return f"farfleet-task-{rank}"


def _priority_class(rank: int) -> Object:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": _class_name(rank)},
        "value": -rank,
        "preemptionPolicy": "Never",
        "description": "Orders tasks, longest first, behind all pods of the default priority.",
    }


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """kubectl takes more words for numbers and booleans than PyYAML does, such as 1e3 and y."""
    is_plain = re.fullmatch(r"[A-Za-z/][\w./,-]+", text, re.ASCII)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')


_Dumper.add_representer(str, _represent_text)


def _dump(objects: Sequence[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, allow_unicode=True, width=-1)
