"""The GPU devices that a pod asks for, by a resource's name or through a DRA claim."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import WHOLE
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia import allocatable
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.scheduler.nvidia.resource_slices import DRIVER
from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object

from .cluster import Snapshot
from .resources import UNIT

MIG_PREFIX = "nvidia.com/mig-"
# In the place of a profile: a card under the strategies `mixed` and `none`, and any device under `single`.
ANY_GPU = "gpu"
ANY_SLICE = "slice"
DEVICE_CLASSES = {DRIVER: WHOLE, "mig.nvidia.com": ANY_SLICE}
# A class of the site's own, which may or may not be NVIDIA's.
LIKELY_GPU_CLASS = re.compile(r"gpu|\bmig\b")
# These match a CEL expression with its spaces removed and its quotes made single.
_ATTRIBUTE = r"device\.attributes\['gpu\.nvidia\.com'\](?:\.{0}|\['{0}'\])"
PROFILE_TEST = re.compile(rf"{_ATTRIBUTE.format('profile')}=='([^']+)'|'([^']+)'=={_ATTRIBUTE.format('profile')}")
KIND_TESTS = {
    kind: re.compile(rf"device\.driver=='gpu\.nvidia\.com'|{_ATTRIBUTE.format('type')}=='{name}'")
    for kind, name in ((WHOLE, "gpu"), (ANY_SLICE, "mig"))
}


class Unfit(Exception):
    """Why no layout would serve a pod, as a clause about it."""


class Ask(NamedTuple):
    # As a resource's name writes it, with `.` for `+`; or WHOLE, ANY_GPU or ANY_SLICE.
    profile: str
    # Such as nvidia.com/mig-1g.10gb.shared. None for a claim.
    resource: str | None = None


Asks = tuple[tuple[Ask, int], ...]


def as_in_resource(profile: str) -> str:
    return profile.lower().replace("+", ".")


def is_gpu_resource(name: str) -> bool:
    return bool(allocatable.GPU_RESOURCE.fullmatch(name))


class AskReader:
    """Several pods may share a claim. It counts for the first that is read."""

    def __init__(self, cluster: Snapshot) -> None:
        self._cluster = cluster
        self._counted: set[tuple[str, str]] = set()

    def asks_of(self, pod: Object, requests: Mapping[str, int]) -> Asks:
        """Raise Unfit for a claim that cannot be understood."""
        asks: Counter[Ask] = Counter()
        for name in filter(is_gpu_resource, requests):
            plain = name.removesuffix(allocatable.SHARED)
            profile = ANY_GPU if plain == allocatable.WHOLE else plain.removeprefix(MIG_PREFIX)
            asks[Ask(profile, name)] = requests[name] // UNIT
        for entry in pod["spec"].get("resourceClaims") or ():
            asks.update(self._claimed(pod, entry))
        return tuple(sorted((+asks).items(), key=str))

    def _claimed(self, pod: Object, entry: Object) -> Counter[Ask]:
        namespace, statuses = pod["metadata"]["namespace"], pod.get("status", {}).get("resourceClaimStatuses") or ()
        made = next((each.get("resourceClaimName") for each in statuses if each["name"] == entry["name"]), None)
        name = made or entry.get("resourceClaimName")
        if name is None:
            template_name = entry.get("resourceClaimTemplateName", "")
            template = self._cluster.claim_templates.get((namespace, template_name))
            if template is None:
                raise Unfit(f"its ResourceClaimTemplate {template_name} does not exist")
            return _requested(template["spec"]["spec"], entry["name"])
        if (namespace, name) in self._counted:
            return Counter()
        claim = self._cluster.claims.get((namespace, name))
        if claim is None:
            raise Unfit(f"the ResourceClaim for its claim {entry['name']} does not exist")
        held = list(self._allocated(claim))
        asks = Counter(Ask(each) for each in held if each) if held and all(held) else None
        asks = asks or _requested(claim["spec"], entry["name"])
        self._counted.add((namespace, name))
        return asks

    def _allocated(self, claim: Object) -> Iterator[str | None]:
        """Yield the profile of each device that it holds; None where no ResourceSlice tells it."""
        results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results") or ()
        for each in results:
            if each["driver"] == DRIVER and not each.get("adminAccess"):
                profile = self._cluster.dra_profiles.get((each["pool"], each["device"]))
                yield profile and as_in_resource(profile)


def _requested(spec: Object, claim_name: str) -> Counter[Ask]:
    asks: Counter[Ask] = Counter()
    for request in spec.get("devices", {}).get("requests") or ():
        # Before Kubernetes 1.33 the fields are one level up.
        forms = request.get("firstAvailable") or [request.get("exactly", request)]
        # Access for monitoring takes no device away from others.
        if forms[0].get("adminAccess") or not any(LIKELY_GPU_CLASS.search(each["deviceClassName"]) for each in forms):
            continue
        profile = _profile_in(forms[0]) if len(forms) == 1 else None
        if profile is None:
            raise Unfit(f"farfleet cannot tell which size its claim {claim_name} asks for")
        asks[Ask(profile)] += forms[0].get("count", 1)
    return asks


def _profile_in(request: Object) -> str | None:
    """CEL can say anything, so only tests of the driver, the type and the profile, joined by &&, are read."""
    kind = DEVICE_CLASSES.get(request["deviceClassName"])
    if kind is None or request.get("allocationMode", "ExactCount") != "ExactCount":
        return None
    expressions = (each.get("cel", {}).get("expression", "") for each in request.get("selectors") or ())
    tests = (test for each in expressions for test in "".join(each.split()).replace('"', "'").split("&&"))
    profiles = set()
    for test in (each[1:-1] if each[:1] + each[-1:] == "()" else each for each in tests):
        if kind == ANY_SLICE and (found := PROFILE_TEST.fullmatch(test)):
            profiles.add(as_in_resource(found[1] or found[2]))
        elif not KIND_TESTS[kind].fullmatch(test):
            return None
    return None if len(profiles) > 1 else next(iter(profiles), kind)
