"""What a Node offers to pods, through NVIDIA's device plugin or its DRA driver, and whether that matches its GPUs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from .....module_utils.core.errors import Refused
from ....kubernetes.client import Api, Object, labels_of
from ....kubernetes.errors import Forbidden
from ....kubernetes.pods import UNFINISHED, pods_on
from ..declaration import Scheduler
from . import allocatable, resource_slices
from .cards import Card
from .comparison import Comparison
from .components import SELECTORS, Components, plugin_program
from .plugin_settings import PluginSettings, settings_of

NO_PLUGIN = "no NVIDIA device plugin or DRA driver was found on it, so no pod can ask for its GPUs"
UNKNOWN_PLUGIN = (
    "farfleet found no device plugin on it to restart: add the labels of its pod to `restart_pods`, or if the node"
    " has none, set `verify_devices: false`."
)


@dataclass(frozen=True)
class Offer:
    node: Object
    components: Components
    settings: PluginSettings
    # None if they may not be listed.
    slices: Sequence[Object] | None

    @property
    def has_device_plugin(self) -> bool:
        """A Node that has moved to DRA keeps the names of its old resources."""
        is_unknown = allocatable.offered(self.node) or (allocatable.has_offered(self.node) and not self.has_dra)
        return bool(self.components.device_plugin or is_unknown)

    @property
    def has_dra(self) -> bool:
        return bool(self.components.dra_plugin or self.slices)

    def refusal(self, cards: Sequence[Card], scheduler: Scheduler) -> Refused | None:
        """Say why a change to these cards could not end with the Node offering them."""
        if not scheduler.verify_devices:
            return None
        if self.has_dra and self.slices is None:
            remedy = "Grant the kubeconfig's user `list` on `resourceslices` in the group resource.k8s.io."
            return Refused(
                "the kubeconfig's user may not list its ResourceSlices, so the change could not be verified",
                remedy=remedy,
            )
        return allocatable.refusal(cards, self.settings, scheduler.mig_strategy) if self.has_device_plugin else None

    def compare(self, cards: Sequence[Card], scheduler: Scheduler) -> Comparison:
        if not (self.has_device_plugin or self.has_dra):
            return Comparison(doubts=(NO_PLUGIN,) if cards else ())
        if doubt := self._reason_not_to_compare(cards, scheduler):
            return Comparison(doubts=(f"what it offers to pods was not compared with its GPUs, because {doubt}",))
        result = resource_slices.compare(cards, self.slices or ()) if self.has_dra else Comparison()
        if self.has_device_plugin and not result.mismatch:
            result = allocatable.compare(cards, self.node, self.settings, scheduler.mig_strategy)
        return (
            replace(result, remedy=UNKNOWN_PLUGIN)
            if result.restart_may_help and not self.components.plugins
            else result
        )

    def _reason_not_to_compare(self, cards: Sequence[Card], scheduler: Scheduler) -> str | None:
        if not scheduler.verify_devices:
            return "`verify_devices` is false"
        if self.has_dra and self.slices is None:
            return "the kubeconfig's user may not list ResourceSlices"
        return None if cards else "no GPU could be read on the node"


class Offers:
    """Reads what many Nodes share only once, so make a new one to see a change."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._read = cache(api.get)
        self._pods_by_node = cache(self._list_pods)

    def of(
        self, node: Object, scheduler: Scheduler, *, is_changing: bool, labels: Mapping[str, str] | None = None
    ) -> Offer:
        """`labels` are those that the Node is about to have. Only a Node that changes is worth requests of its own."""
        name = scheduler.node_name

        def pods(selectors: Sequence[str]) -> list[Object]:
            if is_changing:
                return [pod for selector in selectors for pod in pods_on(self._api, name, selector)]
            return [pod for selector in selectors for pod in self._pods_by_node(selector)[name]]

        components = Components.among(pods([""] if is_changing else SELECTORS))
        slices = self._slices and [each for each in self._slices if each["spec"].get("nodeName") == name]
        if not (components.plugins or slices):
            selected = filter(plugin_program, pods(scheduler.restart_pods))
            components = replace(components, device_plugin=next(selected, None))
        settings = settings_of(components.device_plugin, labels_of(node) if labels is None else labels, self._read)
        return Offer(node, components, settings, slices)

    def _list_pods(self, selector: str) -> Mapping[str, list[Object]]:
        by_node = defaultdict(list)
        for pod in self._api.items("/api/v1/pods", labelSelector=selector, fieldSelector=UNFINISHED):
            by_node[pod["spec"].get("nodeName")].append(pod)
        return by_node

    @cached_property
    def _slices(self) -> list[Object] | None:
        try:
            return resource_slices.list_slices(self._api)
        except Forbidden:
            return None
