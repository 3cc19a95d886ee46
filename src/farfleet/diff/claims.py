"""What a host's declarations ask of each GPU, as far as that can be told without the node."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.entries import GpusEntry
from ansible_collections.farfleet.node.plugins.module_utils.concerns.mig.goals import Goal
from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
)
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import MODELS, model_named
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.model import GpuModel
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.records import MIG_OWNER, workload_owner
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.selection import canonical
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mig.declaration import named_models, selects
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.declaration import is_absent

from .hosts import Host

Cards = Mapping[int, GpuModel]

PUT_BACK = "gets back the layout that farfleet found on it, if that differs; only the node has the record"
BY_IDENTITY = "may be one that is named by UUID or PCI address, which only the node can match"
UNREAD = "may be named by a declaration that could not be read"
UNPLANNED = "is planned by the run, from what the nodes hold; commit a `plan` file to see the layout here"
BATCH = "is repartitioned by the batch as its tasks need"


class Claim(NamedTuple):
    """It has a goal, or a GPU of a plan, or else the reason why its layout is not known."""

    # Empty where the GPU is released, or may have any owner.
    owner: str
    goal: Goal | None = None
    planned: GpuPlan | None = None
    doubt: str = ""
    # What an unknown layout follows from: while that stays, so does the layout. For a release, the concerns' names.
    inputs: str = ""
    # It holds if the card is one of the boards that a `device_filter` names.
    by_filter: bool = False

    @property
    def concern(self) -> str:
        return "mig" if self.owner == MIG_OWNER else "reconcile"

    def leaves_alone(self, earlier: "Claim") -> bool:
        """`state: absent` releases only the GPUs of its own concern."""
        return self.doubt == PUT_BACK and bool(earlier.owner) and earlier.concern not in self.inputs.split()


def claims(host: Host, cards: Cards) -> dict[int, Claim]:
    """The GPUs that nothing claims are left out."""
    found = {}
    planned = {gpu.index: gpu for gpu in host.share.gpus} if host.share else None
    for index, model in cards.items():
        by_mig, by_workload = _by_mig(host, index, model), _by_workload(host, index, model, planned)
        if by_mig and by_workload and by_mig.doubt == by_workload.doubt == PUT_BACK:
            by_workload = Claim("", doubt=PUT_BACK, inputs="mig reconcile")
        is_mig_first = by_mig and (by_mig.owner or (by_mig.doubt != PUT_BACK and planned is None))
        if model.profiles and (claim := by_mig if is_mig_first else by_workload or by_mig):
            found[index] = claim
    return found


def planned_cards(host: Host) -> dict[int, GpuModel]:
    gpus = host.share.gpus if host.share else ()
    return {gpu.index: model for gpu in gpus if (model := model_named(gpu.model))}


def assumed_cards(entries: Sequence[GpusEntry]) -> dict[int, GpuModel]:
    """For a host without `farfleet_hardware`: a model that has these very profiles, at each index that is named."""
    if not entries or any(entry.device_filter for entry in entries):
        return {}
    names = {
        name.lower().partition("@")[0].rpartition("c.")[2]
        for entry in entries
        for name in (*(entry.profiles or ()), *(entry.placements or ()))
    }
    having = (model for model in MODELS.values() if names <= {profile.name for profile in model.profiles})
    model = next((model for model in having if all(_goal(entry, model) for entry in entries)), None)
    devices = (canonical(each) for entry in entries for each in ([0] if entry.devices == "all" else entry.devices))
    return dict.fromkeys(sorted({int(name) for name in devices if name.isdecimal()}), model) if model else {}


def _by_mig(host: Host, index: int, model: GpuModel) -> Claim | None:
    if "mig" in host.unread:
        return Claim("", doubt=UNREAD, inputs=repr(host.declared["mig"]))
    options = host.options("mig")
    if is_absent(options) and not host.entries:
        return Claim("", doubt=PUT_BACK, inputs="mig")
    possible = [entry for entry in host.entries if _may_select(entry, index, model)]
    listing = [entry for entry in possible if selects(replace(entry, device_filter=()), index, model)]
    if not listing:
        return Claim("", doubt=BY_IDENTITY, inputs=repr([possible, is_absent(options)])) if possible else None
    if is_absent(options):
        return Claim("", doubt=PUT_BACK, inputs="mig")
    # In a mig-parted file the last entry wins. Elsewhere several can be left only by filters for different boards.
    goal = _goal(listing[-1], model)
    if goal is None:
        return Claim(MIG_OWNER, doubt=UNREAD, inputs=repr(listing))
    return Claim(MIG_OWNER, goal, by_filter=not selects(listing[-1], index, model))


def _may_select(entry: GpusEntry, index: int, model: GpuModel) -> bool:
    """An item of a filter that the catalogue does not know is no name of a card that it knows."""
    is_named = not entry.device_filter or any(model in named_models(item) for item in entry.device_filter)
    return is_named and selects(entry, index, model) is not False


def _by_workload(host: Host, index: int, model: GpuModel, planned: Mapping[int, GpuPlan] | None) -> Claim | None:
    if "reconcile" in host.unread:
        return Claim("", doubt=UNREAD, inputs=repr(host.declared["reconcile"]))
    options = host.options("reconcile")
    if not host.workload:
        return Claim("", doubt=PUT_BACK, inputs="reconcile") if options else None
    owner, is_static = workload_owner(host.workload.name), host.workload.options.static
    if planned is not None and is_static:
        return Claim(owner, planned=_layout_alone(planned[index])) if index in planned else None
    if selects(GpusEntry("", options.get("devices", "all"), ()), index, model) is False:
        return None
    return Claim(owner, doubt=UNPLANNED if is_static else BATCH, inputs=host.pool_inputs)


def _layout_alone(gpu: GpuPlan) -> GpuPlan:
    """Without the times and tasks, like GPUs are equal. An instance that is only left in place keeps that mark."""

    def bare(each: PlannedInstance) -> PlannedInstance:
        create_at = None if each.create_at is None and not (each.tasks or each.service) else 0.0
        return replace(each, create_at=create_at, ready_at=0.0, tasks=(), service=None)

    return replace(gpu, node="", index=0, uuid=None, instances=tuple(map(bare, gpu.layout)))


def _goal(entry: GpusEntry, model: GpuModel) -> Goal | None:
    """None if the entry does not fit. A fleet repeats a few layouts, so each is solved once."""
    profiles = None if entry.profiles is None else tuple(entry.profiles.items())
    return _solved(model, entry.enabled, profiles, None if entry.placements is None else tuple(entry.placements))


@cache
def _solved(
    model: GpuModel, enabled: bool, profiles: tuple[tuple[str, int], ...] | None, placements: tuple[str, ...] | None
) -> Goal | None:
    try:
        return GpusEntry("", "all", (), enabled, None if profiles is None else dict(profiles), placements).goal(model)
    except FarfleetError:
        return None
