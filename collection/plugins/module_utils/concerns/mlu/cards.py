"""sMLU on each card. Instances are left to the device plugin, which destroys any that no pod accounts for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.converge import Resource
from ...core.errors import Unsupported
from ...core.host import Host
from ...core.steps import Disruption, OptIn, Policy, Step
from . import cnmon, facts
from .model import SMLU_MODES, MluCard, Version, family_of, version_text

MINIMUM_DRIVER = (5, 10, 27)
NEWEST_UNSUPPORTED_TOOLKIT = (2, 5, 3)
DOCUMENTED_FAMILY = "MLU370"
EARLIER_FAMILIES = ("MLU1", "MLU2")


@dataclass(frozen=True)
class Observed:
    driver: Version
    toolkit: Version | None
    cards: tuple[MluCard, ...]
    on_bus: tuple[str, ...]
    record: Mapping[str, Any]


@dataclass(frozen=True)
class CardStep(Step):
    # The card as it is to be, or else the record to store.
    card: MluCard | None = None
    record: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Cards(Resource[Observed, CardStep]):
    host: Host
    policy: Policy
    # None puts back what farfleet found.
    mode: str | None
    pool: str | None = None
    memory_unit_mib: int = 0
    device_type: str | None = None

    name = "mlu_cards"

    def observe(self) -> Observed:
        report = cnmon.read(self.host)
        on_bus = tuple(facts.pci_addresses(self.host))
        toolkit = facts.toolkit_version(self.host)
        return Observed(report.driver, toolkit, report.cards, on_bus, facts.RECORD.load(self.host))

    def plan(self, observed: Observed, upstream: Sequence[Step]) -> list[CardStep]:
        self._require_supported(observed)
        found = observed.record.get("found", {})
        if self.mode is None:
            differing = [card for card in observed.cards if card.smlu != found.get(card.identity, card.smlu)]
            forget = CardStep("forget", "MLUs", "forget the declared mode", record={})
            return [*map(self._switch, differing), *([forget] if observed.record else [])]
        differing = [card for card in observed.cards if card.smlu != (self.mode in SMLU_MODES)]
        # Stored first, so that a run that is killed still knows what to put back.
        record = {"mode": self.mode, "pool": self.pool, "found": {c.identity: c.smlu for c in differing} | found}
        remember = CardStep("record", "MLUs", f"record the mode {self.mode}", record=record)
        return [*([remember] if record != observed.record else []), *map(self._switch, differing)]

    def apply(self, step: CardStep) -> None:
        if step.card:
            cnmon.set_smlu(self.host, step.card, step.card.smlu)
        else:
            facts.RECORD.save(self.host, step.record or {})

    def restore(self, observed: Observed) -> None:
        earlier = {card.identity: card.smlu for card in observed.cards}
        for card in cnmon.read(self.host).cards:
            if card.smlu != earlier.get(card.identity, card.smlu):
                cnmon.set_smlu(self.host, card, not card.smlu)
        facts.RECORD.save(self.host, observed.record)

    def view(self, observed: Observed, steps: Sequence[CardStep]) -> Any:
        cards = {card.name: "sMLU on" if card.smlu else "sMLU off" for card in _after(observed, steps)}
        return {"mode": self.mode if steps else observed.record.get("mode"), **cards}

    def report(self, observed: Observed, steps: Sequence[CardStep]) -> dict[str, Any]:
        summary = facts.summary(_after(observed, steps))
        for card in summary["cards"] if self.mode in SMLU_MODES else ():
            unit = self.memory_unit_mib
            card["vmemory"] = card["memory_mib"] // unit if unit else 100
        return {**summary, "mode": self.mode, "pool": self.pool, "driver_version": version_text(observed.driver)}

    def warnings(self, observed: Observed) -> Iterator[str]:
        if self.mode is None:
            return
        cards = observed.cards
        if len(observed.on_bus) > len(cards):
            yield f"The PCI bus has {len(observed.on_bus)} MLUs, but cnmon shows {len(cards)}. See `dmesg`."
        if self.mode == "mim" and not any(card.mode == "mim" for card in cards):
            yield "No card is in MIM mode, so all are offered whole. Make MIM instances with cnmon."
        if self.mode not in SMLU_MODES:
            return
        if observed.toolkit is None:
            yield (
                f"The cntoolkit version is unchecked, as {facts.TOOLKIT_FILE} gives none."
                " Pods need a version above 2.5.3."
            )
        for model in sorted({card.model for card in cards if not card.model.startswith(DOCUMENTED_FAMILY)}):
            yield f"Cambricon documents sMLU for the {DOCUMENTED_FAMILY} only. Try one pod on the {model} first."
        if len({card.memory_mib for card in cards}) > 1:
            yield "The cards differ in memory, and HAMi assumes that each card of a node has the average."

    def _require_supported(self, observed: Observed) -> None:
        if self.mode is None:
            return
        if not observed.cards:
            raise Unsupported("cnmon shows no card", remedy="Check the driver, or unset `farfleet_mlu` for this host.")
        first = observed.cards[0]
        if self.device_type and self.device_type != family_of(first.model):
            remedy = f"Set `device_type: {family_of(first.model)}`, or the resources' names will not match."
            raise Unsupported(f"it is an {first.model}, not an {self.device_type}", where=first.name, remedy=remedy)
        if self.mode not in SMLU_MODES:
            return
        if observed.driver < MINIMUM_DRIVER:
            cause = f"{self.mode} needs driver {version_text(MINIMUM_DRIVER)}, not {version_text(observed.driver)}"
            raise Unsupported(cause, remedy="Upgrade the driver.")
        if observed.toolkit and observed.toolkit <= NEWEST_UNSUPPORTED_TOOLKIT:
            newest, present = version_text(NEWEST_UNSUPPORTED_TOOLKIT), version_text(observed.toolkit)
            cause = f"{self.mode} needs a cntoolkit above {newest}, not {present}"
            raise Unsupported(cause, where=facts.TOOLKIT_FILE, remedy="Upgrade cntoolkit.")
        for card in observed.cards:
            if card.model.startswith(EARLIER_FAMILIES) or card.mode is None:
                remedy = "Put this node in a pool with another mode, such as env-share."
                raise Unsupported(f"cnmon shows no sMLU for the {card.model}", where=card.name, remedy=remedy)
            if card.mode == "mim":
                raise Unsupported("it is in MIM mode", where=card.name, remedy="Turn MIM off with cnmon first.")

    def _switch(self, card: MluCard) -> CardStep:
        return CardStep(
            "disable_smlu" if card.smlu else "enable_smlu",
            card.name,
            f"turn sMLU {'off' if card.smlu else 'on'}",
            Disruption.INSTANCE_LOSS,
            needs=(OptIn.DRAIN,) if card.processes or self.policy.scheduler else (),
            reason=f"a {self.policy.scheduler} job may hold it" if self.policy.scheduler else "",
            occupants=card.processes,
            card=replace(card, mode="full" if card.smlu else "smlu"),
        )


def _after(observed: Observed, steps: Sequence[CardStep]) -> list[MluCard]:
    switched = {step.card.index: step.card for step in steps if step.card}
    return [switched.get(card.index, card) for card in observed.cards]
