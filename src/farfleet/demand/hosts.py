"""What each host of the pool could offer to pods, under any layout."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

from ansible_collections.farfleet.node.plugins.module_utils.concerns.labels.syntax import OWN_PREFIX, encode
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu import description
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE, Gpu, GpuModel, Profile
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.names import spellings
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia import allocatable
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.offer import Offer
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.plugin_settings import Sharing
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object, labels_of
from ansible_collections.farfleet.node.plugins.plugin_utils.rollout.cluster_host import ClusterHost

from .asks import ANY_GPU, ANY_SLICE, MIG_PREFIX, Ask, Unfit, as_in_resource
from .selectors import NODE_NAME, Labels

PRODUCT = f"{allocatable.WHOLE}.product"
# GPU Feature Discovery writes MODEL, or under the strategy `single` MODEL-MIG-PROFILE, and then perhaps -SHARED.
PRODUCT_PARTS = re.compile(r"(.*?)(?:-MIG-(.+?))?(?:-SHARED)?$")
OWN_MIG_GPUS = f"{OWN_PREFIX}mig.gpus"


@dataclass(frozen=True, eq=False)
class Host:
    name: str
    node: Object
    # Those that the pool may use, and the rest. It has neither if it could not be read.
    gpus: tuple[Gpu, ...]
    others: tuple[Gpu, ...]
    strategy: str
    # The one that farfleet plans for.
    declared_strategy: str
    sharing: Sharing
    serves_resources: bool
    serves_claims: bool

    @classmethod
    def of(cls, host: ClusterHost, offer: Offer) -> "Host":
        """Where the device plugin's own settings cannot be found, what the Node offers tells them."""
        own, others = (tuple(map(description.parse, each)) for each in (host.gpus, host.other_gpus))
        devices, offered = _devices_of((*own, *others)), allocatable.offered(offer.node)
        has_only_slices = devices and WHOLE not in devices
        is_single = has_only_slices and offered and not any(name.startswith(MIG_PREFIX) for name in offered)
        strategy = offer.settings.strategy or host.scheduler.mig_strategy or ("single" if is_single else "mixed")
        return cls(
            host.host,
            offer.node,
            own,
            others,
            strategy,
            host.scheduler.mig_strategy or "mixed",
            offer.settings.sharing or _evident_sharing(offered, devices, strategy),
            serves_resources=offer.has_device_plugin or not offer.has_dra,
            serves_claims=offer.has_dra,
        )

    @property
    def node_name(self) -> str:
        return str(self.node["metadata"]["name"])

    @cached_property
    def models(self) -> Counter[GpuModel]:
        return Counter(gpu.model for gpu in self.gpus)

    @cached_property
    def other_devices(self) -> Counter[str]:
        """By size: the devices of the GPUs that are not the pool's."""
        return _devices_of(self.others)

    @cached_property
    def gpu_size(self) -> str:
        """The size that a pod gets now for nvidia.com/gpu."""
        if self.strategy != "single":
            return WHOLE
        in_product = PRODUCT_PARTS.findall(labels_of(self.node).get(PRODUCT, ""))[0][1]
        return min(_devices_of((*self.gpus, *self.others)), default=in_product or WHOLE)

    def sizes_for(self, ask: Ask) -> list[str]:
        """Return the sizes that would serve it here, or raise Unfit."""
        if not (self.serves_resources if ask.resource else self.serves_claims):
            raise Unfit(f"the node has no {'device plugin' if ask.resource else 'DRA driver'} to offer it a GPU")
        if ask.resource is None:
            return sizes_named(ask.profile, self.models)
        plain = ask.resource.removesuffix(allocatable.SHARED)
        if ask.profile != ANY_GPU and self.strategy != "mixed":
            raise Unfit(f"the MIG strategy `{self.strategy}` offers no {ask.resource}")
        sizes = self._single_sizes() if self.strategy == "single" else sizes_named(ask.profile, self.models)
        offered = plain + (allocatable.SHARED if self.sharing.renames and plain in self.sharing.replicas else "")
        if ask.resource != offered:
            raise Unfit(f"the device plugin would offer {offered}, not {ask.resource}")
        if self.sharing.uses_mps and WHOLE not in sizes:
            raise Unfit("the device plugin shares GPUs by MPS, which it refuses for MIG devices")
        return [WHOLE] if self.sharing.uses_mps else sizes

    def devices_for(self, ask: Ask, count: int) -> Fraction:
        """A device that the plugin shares serves several pods."""
        return Fraction(count, self.sharing.replicas.get((ask.resource or "").removesuffix(allocatable.SHARED), 1))

    def labels_with(self, sizes: Iterable[str]) -> Labels:
        """Return its labels once it has devices of these sizes. Only those that someone publishes now will follow."""
        now = labels_of(self.node)
        labels: dict[str, Collection[str]] = {key: [value] for key, value in now.items()}
        labels[NODE_NAME] = [self.node_name]
        for size in sizes:
            counts = [str(count) for count in range(1, most_of(size, self.models) + self.other_devices[size] + 1)]
            if OWN_MIG_GPUS in now:
                labels[OWN_MIG_GPUS] = list(map(str, range(size != WHOLE, len(self.gpus) + len(self.others) + 1)))
                labels |= {} if size == WHOLE else {OWN_PREFIX + encode(f"mig-{size}"): counts}
            if PRODUCT in now and self.serves_resources and size != self.gpu_size:
                labels |= self._discovered(size, PRODUCT_PARTS.findall(now[PRODUCT])[0][0], counts)
        return labels

    def _single_sizes(self) -> list[str]:
        """All of a node's GPUs must have one size, so those outside the pool decide it."""
        if any(gpu.mig_capable for gpu in self.others):
            return [min(self.other_devices, default=WHOLE)]
        profiles = sorted((each for model in self.models for each in model.profiles), key=_smallest_first)
        return [WHOLE, *dict.fromkeys(each.name for each in profiles if len(self.models) == 1)]

    def _discovered(self, size: str, model_name: str, counts: Sequence[str]) -> Labels:
        """Return GPU Feature Discovery's labels for devices of one size."""
        profiles = [(model, each) for model in self.models for each in model.profiles if each.name == size]
        labels: dict[str, Collection[str]] = {}
        if size == WHOLE:
            products = {allocatable.WHOLE: [model_name]}
            facts = {"memory": [str(model.memory_mib) for model in self.models]}
        else:
            names = {as_in_resource(name) for pair in profiles for name in spellings(*pair)}
            products = {f"{MIG_PREFIX}{name}": [f"{model_name}-MIG-{name}"] for name in names}
            if self.strategy == "single":
                products = {allocatable.WHOLE: [product for each in products.values() for product in each]}
            slices = [str(each.compute_slices) for _, each in profiles]
            facts = {"memory": [str(each.memory_mib) for _, each in profiles], "slices.gi": slices, "slices.ci": slices}
        for resource, named in products.items():
            suffix = "-SHARED" if resource in self.sharing.replicas and not self.sharing.renames else ""
            labels |= {f"{resource}.{key}": values for key, values in facts.items()}
            labels[f"{resource}.product"] = [name + suffix for name in named]
            labels[f"{resource}.replicas"] = [str(self.sharing.replicas.get(resource, 1))]
            labels[f"{resource}.count"] = counts
        return labels


def sizes_named(profile: str, models: Iterable[GpuModel]) -> list[str]:
    """Return the names that these cards give to what an Ask names, smallest first, or raise Unfit."""
    if profile in (WHOLE, ANY_GPU):
        return [WHOLE]
    found = sorted((each for model in models for each in _profiles_named(profile, model)), key=_smallest_first)
    if not found:
        raise Unfit("no GPU has MIG" if profile == ANY_SLICE else f"no GPU has the profile {profile}")
    return list(dict.fromkeys(each.name for each in found))


def most_of(size: str, models: Mapping[GpuModel, int]) -> int:
    """Return how many devices of one size these cards could have."""
    if size == WHOLE:
        return sum(models.values())
    return sum(
        each.max_count * cards for model, cards in models.items() for each in model.profiles if each.name == size
    )


def could_hold(devices: Mapping[str, Fraction], models: Mapping[GpuModel, int]) -> bool:
    """False only if no layout has them all. It adds slices up, and does not try where each instance would go."""
    compute = memory = Fraction(0)
    for size, count in ((size, math.ceil(count)) for size, count in devices.items()):
        if count > most_of(size, models):
            return False
        shares = [_share_of(each, model) for model in models for each in model.profiles if each.name == size]
        compute += count * min((each[0] for each in shares), default=Fraction(1))
        memory += count * min((each[1] for each in shares), default=Fraction(1))
    return max(compute, memory) <= sum(models.values())


def _share_of(profile: Profile, model: GpuModel) -> tuple[Fraction, Fraction]:
    largest = max(model.profiles, key=_smallest_first)
    return (
        Fraction(profile.compute_slices, largest.compute_slices),
        Fraction(profile.memory_slices, largest.memory_slices),
    )


@cache
def _profiles_named(name: str, model: GpuModel) -> list[Profile]:
    """The plugin may round the memory in a name otherwise than the driver does."""
    if name == ANY_SLICE:
        return [each for each in model.profiles if each.is_plain]
    exact = [each for each in model.profiles if as_in_resource(each.name) == name]
    return exact or [each for each in model.profiles if name in map(as_in_resource, spellings(model, each))]


def _smallest_first(profile: Profile) -> tuple[int, int, bool, str]:
    return profile.memory_slices, profile.compute_slices, not profile.is_plain, profile.name


def _devices_of(gpus: Iterable[Gpu]) -> Counter[str]:
    return Counter(
        name for gpu in gpus for name in ([each.name for each in gpu.devices] if gpu.mig_enabled else [WHOLE])
    )


def _evident_sharing(offered: Mapping[str, int], devices: Counter[str], strategy: str) -> Sharing:
    """A resource is shared if the Node offers a multiple of the devices that it has."""
    real: Counter[str] = Counter()
    for size, count in devices.items():
        is_named = strategy == "mixed" and size != WHOLE
        real[f"{MIG_PREFIX}{as_in_resource(size)}" if is_named else allocatable.WHOLE] += count
    plain = {name.removesuffix(allocatable.SHARED): count for name, count in offered.items()}
    shared = (name for name in plain if real[name] and plain[name] > real[name] and not plain[name] % real[name])
    return Sharing({name: plain[name] // real[name] for name in shared}, renames=plain.keys() != offered.keys())
