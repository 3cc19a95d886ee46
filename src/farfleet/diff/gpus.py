"""What a change does to one host's GPUs."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS_BY_PCI_ID
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.selection import Selection
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.layouts import GpuChange
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, ranges

from .claims import Cards, Claim, assumed_cards, claims, planned_cards
from .hosts import Host
from .slices import Transition, transition

# Ampere's PCI device ids start with 0x20.
RESET_FOR_MODE = {model.key for pci_id, model in MODELS_BY_PCI_ID.items() if pci_id >> 24 == 0x20}
NO_HARDWARE = "without farfleet_hardware or --gpus"
SHIFTED = "its cards change, so an index may now mean another card, whose layout would be replaced"


@dataclass
class GpuComparison:
    changes: list[GpuChange] = field(default_factory=list)
    # The concerns whose change is sure to disturb jobs, and whether any other may.
    disrupting: set[str] = field(default_factory=set)
    may_disrupt: bool = False
    # Whether `changes` has every GPU that a declaration may name.
    is_complete: bool = True
    # By their words, the GPUs that they are about.
    _facts: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    _doubts: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    @property
    def facts(self) -> list[str]:
        return list(_sentences(self._facts))

    @property
    def doubts(self) -> list[str]:
        return list(_sentences(self._doubts))

    @classmethod
    def of(cls, before: Host, after: Host) -> "GpuComparison":
        """Where only one side declares the hardware, the cards are the same on the other."""
        found = cls()
        declared = [dict(enumerate(host.gpus)) for host in (before, after) if host.gpus is not None]
        if declared:
            found._compare(before, declared[0], after, declared[-1])
            if (declared[0] != declared[-1] or _lists_new_uuids(before, after)) and _has_layout_by_index(after):
                found.may_disrupt = True
                found._doubts[SHIFTED] = []
        else:
            found._compare_without_hardware(before, after)
        return found

    def _compare_without_hardware(self, before: Host, after: Host) -> None:
        entries = (*before.entries, *after.entries)
        planned = planned_cards(before) | planned_cards(after)
        assumed = {index: model for index, model in assumed_cards(entries).items() if index not in planned}
        cards = dict(sorted((assumed | planned).items()))
        self._compare(before, cards, after, cards, assumed=assumed)
        is_listed = all(isinstance(each, int) and each in cards for entry in entries for each in entry.devices)
        self.is_complete = is_listed and all(
            "mig" not in host.unread and ("reconcile" not in host.declared or host.share) for host in (before, after)
        )
        if any(entry.devices == "all" for entry in entries):
            # One GPU stood for a number that is not known.
            lost = max((change.lost_instances for change in self.changes), default=0)
            self.changes = [change for change in self.changes if change.index in planned]
            self._facts.clear()
            self._doubts = defaultdict(list, {f"a GPU {words}": [] for words in self._doubts})
            if lost:
                self._doubts[f"a GPU loses {counted(lost, 'instance')}, on a number of GPUs that is not known"] = []
        if _inputs(before) == _inputs(after) or not {"mig", "reconcile"} & after.declared.keys():
            return
        if not self.is_complete:
            self.may_disrupt |= not assumed or before.pool_inputs != after.pool_inputs
            self._doubts[f"{NO_HARDWARE}, not all of its GPUs can be shown or counted"] = []
        elif any(change.differs for change in self.changes if change.index in assumed):
            model = next(iter(assumed.values())).key
            self._doubts[f"{NO_HARDWARE}, the slices are placed as on the {model}, which has these profiles"] = []

    def _compare(
        self, before: Host, old_cards: Cards, after: Host, new_cards: Cards, assumed: Container[int] = ()
    ) -> None:
        old, new = claims(before, old_cards), claims(after, new_cards)
        new = {index: claim for index, claim in new.items() if not (index in old and claim.leaves_alone(old[index]))}
        for index in sorted(old_cards.keys() | new_cards.keys()):
            was, model = old_cards.get(index), new_cards.get(index)
            if was and was != model and index in old:
                gone = transition(was, old.pop(index), None)
                self.changes.append(GpuChange(index, was.key, gone.now, None))
                self._facts[f"is no longer declared as {was.key}, so those slices leave the capacity"].append(index)
            if model and model.profiles:
                step = transition(model, old.get(index), new.get(index))
                key = "model not declared" if index in assumed else model.key
                self.changes.append(GpuChange(index, key, step.now, step.after))
                self._note(index, key, step, old.get(index), new.get(index))

    def _note(self, index: int, model: str, step: Transition, old: Claim | None, new: Claim | None) -> None:
        if step.disrupts and new:
            self.disrupting.add(new.concern)
        self.may_disrupt |= step.disrupts is None or bool(step.doubts)
        for doubt in step.doubts:
            self._doubts[doubt].append(index)
        if step.now != step.after and any(claim and claim.by_filter for claim in (old, new)):
            self._doubts["is assumed to match the device filter"].append(index)
        if model in RESET_FOR_MODE and step.now and step.after and step.now.is_mig != step.after.is_mig:
            self._doubts["may need the opt-in gpu_reset or reboot to switch its MIG mode"].append(index)
        if old and old.owner and new is None:
            self._facts["is no longer declared, and stays as it is"].append(index)
        elif old and old.owner and new and new.owner not in ("", old.owner):
            self._facts[f"moves from {old.owner} to {new.owner}"].append(index)


def _lists_new_uuids(before: Host, after: Host) -> bool:
    return after.options("hardware").get("uuids", []) not in ([], before.options("hardware").get("uuids"))


def _has_layout_by_index(host: Host) -> bool:
    of_workload = [host.options("reconcile").get("devices", "all")] if host.workload else []
    return any(Selection(devices).indices for devices in (*(entry.devices for entry in host.entries), *of_workload))


def _inputs(host: Host) -> object:
    state = [host.options(name).get("state", "present") for name in ("mig", "reconcile")]
    unread = [host.declared[name] for name in ("mig", "reconcile") if name in host.unread]
    return host.entries, host.pool_inputs, state, unread


def _sentences(found: dict[str, list[int]]) -> Iterator[str]:
    for words, indices in found.items():
        subject = f"GPU {indices[0]} " if len(indices) == 1 else f"each of GPU {ranges(indices)} " if indices else ""
        yield subject + words
