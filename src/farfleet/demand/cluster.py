"""Reads a cluster's objects: each kind in one paged listing, and only once it is needed."""

from collections.abc import Mapping
from functools import cached_property

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia import resource_slices
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Api, Object
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.nodes import all_nodes
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.pods import UNFINISHED

# By namespace and name, in that order. The namespace is empty for an object that has none.
Objects = Mapping[tuple[str, str], Object]


class Snapshot:
    def __init__(self, api: Api) -> None:
        self.api = api

    @cached_property
    def nodes(self) -> Mapping[str, Object]:
        return all_nodes(self.api)

    @cached_property
    def pods(self) -> Objects:
        """Those that have not finished."""
        return self._list("/api/v1/pods", fieldSelector=UNFINISHED)

    @cached_property
    def jobs(self) -> Objects:
        return self._list("/apis/batch/v1/jobs")

    @cached_property
    def volume_claims(self) -> Objects:
        return self._list("/api/v1/persistentvolumeclaims")

    @cached_property
    def volumes(self) -> Objects:
        return self._list("/api/v1/persistentvolumes")

    @cached_property
    def claims(self) -> Objects:
        return self._list(f"{self._dra}/resourceclaims") if self._dra else {}

    @cached_property
    def claim_templates(self) -> Objects:
        return self._list(f"{self._dra}/resourceclaimtemplates") if self._dra else {}

    @cached_property
    def dra_profiles(self) -> Mapping[tuple[str, str], str | None]:
        """The profile of each device that NVIDIA's DRA driver publishes, by its pool and name."""
        profiles = {}
        for each in sorted(resource_slices.list_slices(self.api), key=lambda each: each["spec"]["pool"]["generation"]):
            for device in each["spec"].get("devices") or ():
                attributes = resource_slices.attributes_of(device)
                profile = WHOLE if attributes.get("type") == "gpu" else attributes.get("profile")
                profiles[each["spec"]["pool"]["name"], device["name"]] = profile
        return profiles

    @cached_property
    def _dra(self) -> str | None:
        return resource_slices.api_path(self.api)

    def _list(self, path: str, **query: str) -> Objects:
        items = self.api.items(path, **query)
        by_name = {(each["metadata"].get("namespace", ""), each["metadata"]["name"]): each for each in items}
        return dict(sorted(by_name.items()))
