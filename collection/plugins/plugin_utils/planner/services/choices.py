"""What each GPU could become, with the devices that it would offer and the change that this takes."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

from ....module_utils.hardware.gpu.model import WHOLE
from ..inputs import NodeState, PoolGpu
from .arrangements import WHOLE_CARD, Arranger, Profiles, Spots
from .devices import Device, device_of, only_choice
from .pool import Occupant, Pool

Devices = tuple[tuple[Device, int], ...]


class Cost(NamedTuple):
    # Whether the node's work must end first, and how many busy instances go.
    drains: bool
    busy: int
    destroyed: int
    # Whether it destroys an instance, or switches the MIG mode under a scheduler.
    disrupts: bool
    # GPUs that had no work before.
    gpus: int


class Offer(NamedTuple):
    """A choice as the programme sees it."""

    devices: Devices
    cost: Cost
    # Of those devices, the ones that stand already, and how many of these were replicas.
    standing: Devices = ()
    replicas: int = 0


class Change(NamedTuple):
    """What happens to one GPU. Of the profiles in `room`, only those that get a replica are made, unless `fills`."""

    lost: Spots
    room: Profiles
    fills: bool = False


@dataclass(frozen=True)
class Unit:
    """GPUs whose layouts are chosen together: one GPU, or a node under the strategy `single` or `none`.

    A unit that takes none of its offers stays as it is.
    """

    node: str
    gpus: tuple[int, ...]
    offers: Mapping[Offer, tuple[Change, ...]]


class _Card(NamedTuple):
    """All that a GPU's offers depend on. Services' names are left out, so that more GPUs are alike."""

    arranger: Arranger
    model: str
    only: str | None
    occupants: tuple[Occupant, ...]
    node: NodeState
    may_drain: bool


class Chooser:
    """Finds the units of a pool. `wanted` has the devices that some service can use."""

    def __init__(self, wanted: Collection[Device]) -> None:
        self._wanted = wanted
        self._arrangers: dict[tuple[str, frozenset[str]], Arranger] = {}
        self._offers_of_card = cache(self._find_offers)
        self._fullest = cache(_fullest)

    def arranger(self, gpu: PoolGpu) -> Arranger:
        names = (WHOLE, *(profile.name for profile in gpu.model.profiles))
        allowed = [name for name in names if only_choice(gpu) in (None, name) and not gpu.fixed]
        key = gpu.model.key, frozenset(name for name in allowed if device_of(gpu, name) in self._wanted)
        if key not in self._arrangers:
            self._arrangers[key] = Arranger(gpu.model, key[1])
        return self._arrangers[key]

    def units(self, pool: Pool, drainable: Collection[str]) -> list[Unit]:
        """Work is disturbed only on the nodes in `drainable`."""
        units, uniform = [], defaultdict(list)
        for at, (gpu, own) in enumerate(pool.cards()):
            anonymous = tuple(each._replace(service=each.service and "any") for each in own)
            state = pool.nodes[gpu.node]._replace(may_drain=False, has_only_cpu_work=False)
            card = _Card(self.arranger(gpu), gpu.model.key, only_choice(gpu), anonymous, state, gpu.node in drainable)
            if gpu.strategy != "mixed" and gpu.model.profiles and not gpu.fixed:
                uniform[gpu.node].append((at, card))
            else:
                units.append(Unit(gpu.node, (at,), self._offers_of_card(card)))
        for node, pairs in uniform.items():
            positions, cards = zip(*pairs, strict=True)
            units.append(Unit(node, positions, dict(self._uniform_offers(cards))))
        return units

    def _find_offers(self, card: _Card) -> dict[Offer, tuple[Change, ...]]:
        """Try each set of instances that could go, and keep the offers that no other betters."""
        loose = [each for each in card.occupants if not each.is_pinned and (card.may_drain or not each.is_busy)]
        found: dict[tuple[Devices, Cost], tuple[Sequence[Occupant], Change]] = {}
        is_idle = _is_idle(card)
        for lost in (each for count in range(len(loose) + 1) for each in combinations(loose, count)):
            kept = [each for each in card.occupants if each not in lost]
            usable = self._usable(card, kept)
            names, spots = [each.spot.profile for each in usable], tuple(each.spot for each in lost)
            costs = [cost_of_losing(lost, card.node, to_whole, int(is_idle)) for to_whole in (False, True)]
            for room in self._fullest(card.arranger, tuple(each.spot for each in kept)):
                cost = costs[WHOLE in room]
                if (names or room) and (card.may_drain or not cost.drains):
                    devices = _devices(card.model, card.only, (*names, *room))
                    found.setdefault((devices, cost), (usable, Change(spots, room)))
        return {_offer(card, *key, found[key][0]): (found[key][1],) for key in sorted(_unbettered(found))}

    def _uniform_offers(self, cards: Sequence[_Card]) -> Iterator[tuple[Offer, tuple[Change, ...]]]:
        """Fill every GPU with one profile. The offers differ in how many of the GPUs get replicas."""
        first = cards[0]
        for device in sorted(device for device in self._wanted if device == _device(first, device.profile)):
            # The device plugin takes one profile on two models for two kinds of device.
            if first.only not in (None, device.profile) or (
                device.profile != WHOLE and any(card.model != first.model for card in cards)
            ):
                continue
            filled = [each for card in cards if (each := self._filled(card, device.profile))]
            if len(filled) < len(cards):
                continue
            offers = sorted((offer for offer, _ in filled), key=lambda offer: (offer.cost.gpus, -offer.replicas))
            costs = [offer.cost for offer in offers]
            drains, busy, destroyed, disrupts, _ = map(sum, zip(*costs, strict=True))
            for count in range(1, len(cards) + 1):
                cost = Cost(bool(drains), busy, destroyed, bool(disrupts), sum(each.gpus for each in costs[:count]))
                devices, standing = (
                    _total(each.devices for each in offers[:count]),
                    _total(each.standing for each in offers[:count]),
                )
                replicas = sum(each.replicas for each in offers[:count])
                yield Offer(devices, cost, standing, replicas), tuple(change for _, change in filled)

    def _filled(self, card: _Card, profile: str) -> tuple[Offer, Change] | None:
        kept = [each for each in card.occupants if each.spot.profile == profile and (each.is_reusable or each.is_busy)]
        lost = [each for each in card.occupants if each not in kept]
        rooms = card.arranger.additions(tuple(each.spot for each in kept))
        room = max((each for each in rooms if set(each) <= {profile}), key=len)
        cost = cost_of_losing(lost, card.node, WHOLE in room, int(_is_idle(card)))
        if not (kept or room) or any(each.is_pinned for each in lost) or (cost.drains and not card.may_drain):
            return None
        usable = self._usable(card, kept)
        offer = _offer(card, _devices(card.model, card.only, (profile,) * (len(usable) + len(room))), cost, usable)
        return offer, Change(tuple(each.spot for each in lost), room, fills=True)

    def _usable(self, card: _Card, kept: Sequence[Occupant]) -> list[Occupant]:
        free = (each for each in kept if each.is_reusable and not each.is_pinned)
        allowed = (each for each in free if card.only in (None, each.spot.profile))
        return [each for each in allowed if _device(card, each.spot.profile) in self._wanted]


def _is_idle(card: _Card) -> bool:
    return not any(each.is_busy or each.is_pinned for each in card.occupants)


def _offer(card: _Card, devices: Devices, cost: Cost, usable: Sequence[Occupant]) -> Offer:
    standing = _devices(card.model, card.only, tuple(each.spot.profile for each in usable))
    return Offer(devices, cost, standing, sum(bool(each.service) for each in usable))


@cache
def _devices(model: str, only: str | None, profiles: Profiles) -> Devices:
    return tuple(sorted(Counter(Device(model, name, name == only) for name in profiles).items()))


def _device(card: _Card, profile: str) -> Device:
    return Device(card.model, profile, profile == card.only)


def cost_of_losing(lost: Sequence[Occupant], node: NodeState, to_whole: bool, gpus: int) -> Cost:
    """`to_whole` says that MIG is switched off. A card with MIG off counts as an instance only if it was a replica."""
    switches = to_whole or any(each.spot == WHOLE_CARD for each in lost)
    destroyed = sum(each.spot != WHOLE_CARD or bool(each.service) for each in lost)
    busy = sum(each.is_busy for each in lost)
    disrupts = bool(destroyed or busy or (switches and node.has_scheduler))
    return Cost(bool(busy) or (disrupts and node.has_scheduler and node.has_work), busy, destroyed, disrupts, gpus)


def with_offers(units: Sequence[Unit], convert: Callable[[Offer], Offer | None]) -> list[Unit]:
    """Return the units with each offer converted or left out, and without those that others then better."""
    known: dict[int, Mapping[Offer, tuple[Change, ...]]] = {}
    for offers in (unit.offers for unit in units if id(unit.offers) not in known):
        converted = {new: changes for offer, changes in offers.items() if (new := convert(offer))}
        best = _unbettered([(offer.devices, offer.cost) for offer in converted])
        known[id(offers)] = {offer: converted[offer] for offer in sorted(converted) if offer[:2] in best}
    return [Unit(unit.node, unit.gpus, known[id(unit.offers)]) for unit in units]


def _total(parts: Iterator[Devices]) -> Devices:
    total: Counter[Device] = Counter()
    for devices in parts:
        total.update(dict(devices))
    return tuple(sorted(total.items()))


@cache
def _as_set(devices: Devices) -> frozenset[tuple[Device, int]]:
    """One list of devices holds another if its set does."""
    return frozenset((device, nth) for device, count in devices for nth in range(count))


def _fullest(arranger: Arranger, kept: Spots) -> list[Profiles]:
    """Return the additions that no other holds. The empty one is among them if the alternative switches MIG off."""
    rooms = [each for each in arranger.additions(kept) if WHOLE not in each]
    within = {each[:at] + each[at + 1 :] for each in rooms for at in range(len(each))}
    return [each for each in arranger.additions(kept) if each not in within]


def _unbettered(candidates: Collection[tuple[Devices, Cost]]) -> set[tuple[Devices, Cost]]:
    """Drop each candidate for which another has all its devices, at no more cost."""
    best: list[tuple[frozenset[tuple[Device, int]], Devices, Cost]] = []
    sized = ((cost, -len(own := _as_set(devices)), own, devices) for devices, cost in candidates)
    for cost, _, own, devices in sorted(sized, key=lambda each: each[:2]):
        if not any(own <= other and all(map(operator.le, price, cost)) for other, _, price in best):
            best.append((own, devices, cost))
    return {(devices, cost) for _, devices, cost in best}
