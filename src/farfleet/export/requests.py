"""What each pod asks Kubernetes for: a resource, and the card models that will do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Service, Task
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import host_list

from .devices import Device
from .names import MAX_LENGTH
from .planned import PlannedWork


class Request(NamedTuple):
    kind: str
    resource: str
    # For replicas that must stay on one model.
    model: str = ""
    # The values of nvidia.com/gpu.product that it accepts. Empty where the resource says enough.
    products: tuple[str, ...] = ()


class Requests:
    def __init__(self, work: PlannedWork) -> None:
        self._work = work
        # All that the pool's cards could offer, so that a selector does not come and go with the layouts.
        self._offering: dict[str, set[Device]] = defaultdict(set)
        for _, card in work.gpus:
            for device in card.values():
                self._offering[device.resource].add(device)
        self._narrowed: set[str] = set()
        self._contested = set(self._find_contested())

    def for_task(self, task: Task, device: Device) -> Request:
        return self._request(device, self._suiting(task, device))

    def for_service(self, service: Service) -> Counter[Request]:
        """Return the number of replicas for each request."""
        counts: Counter[Request] = Counter()
        for device, count in Counter(each.device for each in self._work.replicas[service.name]).items():
            model = device.model.key if device.kind in self._contested else ""
            accepted = [each for each in self._alike(device) if model in ("", each.model.key)]
            counts[self._request(device, accepted)._replace(model=model)] += count
        return counts

    def warnings(self) -> Iterator[str]:
        """Call it last: it tells of the requests that were made."""
        models, chosen = defaultdict(set), set()
        for gpu, card in self._work.gpus:
            models[gpu.node].add(gpu.model)
            # Without a UUID, the GPU is from a list, and its host is not known.
            if gpu.uuid and any(
                card[each.profile].kind in self._narrowed for each in gpu.layout if each.profile in card
            ):
                chosen.add(gpu.node)
        if hosts := sorted(host for host in chosen if len(models[host]) > 1):
            yield (
                f"{host_list(hosts)}: Kubernetes cannot tell apart the card models within a node, so a pod there may "
                "get another model than it asks for, or may wait."
            )

    def _alike(self, device: Device) -> list[Device]:
        return [each for each in self._offering[device.resource] if each.kind == device.kind]

    def _suiting(self, task: Task, planned: Device) -> list[Device]:
        return [each for each in self._alike(planned) if each == planned or each.seconds(task) is not None]

    def _find_contested(self) -> Iterator[str]:
        """Yield the profiles whose models are not all the same to the work.

        Replicas stay on their planned model there. Else they could miss their rate, or take what other work needs.
        """
        for task, device, _ in self._work.tasks:
            if self._suiting(task, device) != self._alike(device):
                yield device.kind
        for service in self._work.manifest.services:
            for device in {each.device for each in self._work.replicas[service.name]}:
                if len({each.capacity(service) for each in self._alike(device)}) > 1:
                    yield device.kind

    def _request(self, device: Device, accepted: list[Device]) -> Request:
        # Under `single`, every size is the same resource, on nodes outside the pool too.
        if device.strategy != "single" and len(accepted) == len(self._offering[device.resource]):
            return Request(device.kind, device.resource)
        self._narrowed.add(device.kind)
        products = {name for each in accepted for name in each.products if len(name) <= MAX_LENGTH}
        if products.isdisjoint(device.products):
            raise InvalidInput(
                f"no pod can select {device.products[0]}, which is too long for a label",
                where=device.model.key,
                remedy="Use the `mixed` strategy.",
            )
        return Request(device.kind, device.resource, products=tuple(sorted(products)))
