"""What a pod asks of its node, added up as the scheduler does."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import cache

from ansible_collections.farfleet.node.plugins.plugin_utils.kubernetes.client import Object

# Amounts are in thousandths, so that those of CPUs are whole numbers too.
UNIT = 1000
QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE])?$")
FACTORS = {
    **{prefix: Fraction(1000) ** power for power, prefix in enumerate([*"num", None, *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
# A node has one of each port, so a port is counted as a resource.
PORT = "host port "


@cache
def amount_of(quantity: str) -> int:
    """For 500m, 2Gi, 1e3 and the like."""
    number, suffix = QUANTITY.findall(quantity)[0]
    return math.ceil(Fraction(number) * FACTORS[suffix or None] * UNIT)


def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    return Counter({name: amount_of(str(quantity)) for name, quantity in (quantities or {}).items()})


def requests_of(spec: Object) -> Counter[str]:
    """An init container runs alone, beside the sidecars before it. A sidecar runs on beside the main containers."""
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            lasting += _requests(container) + _ports(container)
        else:
            peak |= lasting + _requests(container)
    for container in spec["containers"]:
        lasting += _requests(container) + _ports(container)
    of_containers, of_pod = lasting | peak, spec.get("resources") or {}
    total = Counter({**amounts(of_pod.get("limits")), **of_containers, **amounts(of_pod.get("requests"))})
    return total + amounts(spec.get("overhead")) + Counter(pods=UNIT)


def _requests(container: Object) -> Counter[str]:
    """A request defaults to its limit. The API fills that in for a pod, but not for a template."""
    resources = container.get("resources") or {}
    return amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def _ports(container: Object) -> Counter[str]:
    ports = (each for each in container.get("ports") or () if each.get("hostPort"))
    return Counter({f"{PORT}{each['hostPort']}/{each.get('protocol', 'TCP')}": UNIT for each in ports})
