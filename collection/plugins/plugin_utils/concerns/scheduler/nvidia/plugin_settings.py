"""The MIG strategy and the sharing that a node's device plugin really has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import yaml

from .....module_utils.core.errors import FarfleetError
from ....kubernetes.client import Object
from ....kubernetes.errors import Forbidden
from .components import DEVICE_PLUGIN_PROGRAM, Program, plugin_program, programs

PREFIX = "nvidia.com/"
STRATEGIES = ("none", "single", "mixed")
# GPU Feature Discovery reads the same settings as the plugin, and publishes them.
STRATEGY_LABEL = f"{PREFIX}mig.strategy"
CONFIG_LABEL = f"{PREFIX}device-plugin.config"

# Reads an object by its path in the API; None if there is none.
Read = Callable[[str], Object | None]


@dataclass(frozen=True)
class Sharing:
    # By resource. One that is not listed is not shared.
    replicas: Mapping[str, int]
    # Shared resources end in `.shared`.
    renames: bool = False
    uses_mps: bool = False


@dataclass(frozen=True)
class PluginSettings:
    """None stands for what could not be found out."""

    strategy: str | None = None
    sharing: Sharing | None = None
    # The ConfigMap's file that it reads, and why that cannot be read, if so.
    file: str | None = None
    file_fault: str | None = None
    # The indices and UUIDs of the GPUs that its container sees; None for all.
    visible: frozenset[str] | None = None


def settings_of(pod: Object | None, node_labels: Mapping[str, str], read: Read) -> PluginSettings:
    """A flag beats the environment, which beats the file. The Node's labels tell what the pod does not."""
    program = pod and plugin_program(pod)
    found = _from_pod(pod, program, node_labels, read) if pod and program else PluginSettings()
    strategy = found.strategy or node_labels.get(STRATEGY_LABEL)
    # With no file, there is nothing that the labels could contradict.
    sharing = (None if found.file and found.sharing else _labelled_sharing(node_labels)) or found.sharing
    return replace(found, strategy=strategy if strategy in STRATEGIES else None, sharing=sharing)


def _from_pod(pod: Object, program: Program, node_labels: Mapping[str, str], read: Read) -> PluginSettings:
    given = PluginSettings(program.setting("MIG_STRATEGY"), visible=_visible(program))
    source = _file_source(pod, program, node_labels)
    if source is None and (program.setting("CONFIG_FILE") or not (given.strategy or _is_nvidias(program))):
        # Its file is on the node, or the program is not NVIDIA's, so its defaults are unknown.
        return given
    try:
        name, document = source.load(read) if source else (None, {})
        in_file, sharing = (document.get("flags") or {}).get("migStrategy"), _sharing_in(document)
    except Forbidden:
        return replace(given, file=str(source), file_fault="the kubeconfig's user may not get it")
    except FarfleetError as error:
        return replace(given, file=str(source), file_fault=error.cause)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        return replace(given, file=str(source), file_fault="it is not a device plugin's configuration")
    otherwise = None if program.takes_from_elsewhere("MIG_STRATEGY") else in_file or "none"
    return replace(given, strategy=given.strategy or otherwise, sharing=sharing, file=name)


def _is_nvidias(program: Program) -> bool:
    return DEVICE_PLUGIN_PROGRAM in program.command_line or "k8s-device-plugin" in program.container.get("image", "")


def _visible(program: Program) -> frozenset[str] | None:
    """A privileged container sees every GPU, whatever it asks for."""
    listed = program.setting("NVIDIA_VISIBLE_DEVICES") or "all"
    is_privileged = program.container.get("securityContext", {}).get("privileged")
    return None if is_privileged or listed in ("all", "void", "none") else frozenset(listed.split(","))


@dataclass(frozen=True)
class _FileSource:
    namespace: str
    config_map: str
    # None leaves the choice to the fallbacks of NVIDIA's config-manager.
    key: str | None
    fallbacks: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"ConfigMap {self.namespace}/{self.config_map}"

    def load(self, read: Read) -> tuple[str, Mapping[str, Any]]:
        config_map = read(f"/api/v1/namespaces/{self.namespace}/configmaps/{quote(self.config_map, safe='')}")
        if config_map is None:
            raise FarfleetError("there is no such ConfigMap", where=str(self), remedy="Create it with kubectl.")
        files = config_map.get("data") or {}
        offered = {"named": files.keys() & {"default"}, "single": files if len(files) == 1 else (), "empty": [""]}
        key = self.key or next((key for each in self.fallbacks for key in offered.get(each, ())), "")
        if key and key not in files:
            raise FarfleetError(f"it has no key {key}", where=str(self), remedy="Add the key with `kubectl edit`.")
        return f"{self}{f', key {key}' if key else ''}", yaml.safe_load(files.get(key, "")) or {}


def _file_source(pod: Object, program: Program, node_labels: Mapping[str, str]) -> _FileSource | None:
    """The file is mounted from a ConfigMap, or config-manager links it to the one that the Node's label names."""
    namespace = pod["metadata"]["namespace"]
    volumes = {each["name"]: each["configMap"] for each in pod["spec"].get("volumes", ()) if "configMap" in each}
    starters = map(Program, pod["spec"].get("initContainers", ()))
    for manager in (each for each in (*programs(pod), *starters) if each.runs("config-manager")):
        for mount in manager.container.get("volumeMounts", ()):
            if mount["name"] in volumes:
                key = node_labels.get(manager.setting("NODE_LABEL") or CONFIG_LABEL) or manager.setting(
                    "DEFAULT_CONFIG"
                )
                fallbacks = (manager.setting("FALLBACK_STRATEGIES") or "").split(",")
                return _FileSource(namespace, volumes[mount["name"]]["name"], key, tuple(fallbacks))
    path = PurePosixPath(program.setting("CONFIG_FILE") or "/")
    for mount in program.container.get("volumeMounts", ()):
        if mount["name"] in volumes and path.is_relative_to(mount["mountPath"]):
            volume, name = volumes[mount["name"]], mount.get("subPath") or str(path.relative_to(mount["mountPath"]))
            keys = {item["path"]: item["key"] for item in volume.get("items", ())}
            return _FileSource(namespace, volume["name"], keys.get(name, name))
    return None


def _sharing_in(document: Mapping[str, Any]) -> Sharing:
    """The plugin ignores `rename` and `devices`, and with `mps` present it ignores `timeSlicing`."""
    kinds = document.get("sharing") or {}
    shared = kinds.get("mps") or kinds.get("timeSlicing") or {}
    replicas = {
        PREFIX + each["name"].removeprefix(PREFIX): int(each["replicas"]) for each in shared.get("resources") or ()
    }
    return Sharing(replicas, bool(shared.get("renameByDefault")), bool(replicas and kinds.get("mps")))


def _labelled_sharing(node_labels: Mapping[str, str]) -> Sharing | None:
    replicas = {
        key.removesuffix(".replicas"): int(value)
        for key, value in node_labels.items()
        if key.startswith(PREFIX) and key.endswith(".replicas") and value.isdecimal() and int(value) > 1
    }
    # Without renaming, the product's label ends in -SHARED instead.
    products = [node_labels[key] for name in replicas if (key := f"{name}.product") in node_labels]
    renames = bool(products) and not any(product.endswith("-SHARED") for product in products)
    return Sharing(replicas, renames) if replicas else None
