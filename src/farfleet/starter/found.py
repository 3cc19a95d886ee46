"""Works out, from what `node_info` says of a node, the declarations that the node already meets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.records import MIG_OWNER
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mig import declaration as mig

from ..validation import hardware

Facts = Mapping[str, Any]


@dataclass
class FoundNode:
    # By the variable's name without `farfleet_`.
    declared: dict[str, Any] = field(default_factory=dict)
    # What is not declared, and why.
    left: list[str] = field(default_factory=list)
    # What the scheduler calls the node, where that is known.
    node_name: str | None = None
    # What would stop a first run although the node is as declared, such as a missing kubeconfig.
    obstacles: list[str] = field(default_factory=list)
    # Whether its driver or a card has failed.
    is_sick: bool = False


def found_on(facts: Facts) -> FoundNode:
    lost = [*facts["lost_gpus"], *facts["unlisted_gpus"]]
    node = FoundNode(is_sick=bool(lost))
    if facts["gpus_on_bus"] and facts["driver_version"] is None:
        why = f"its driver is down, so nothing is declared and it is unmanaged: {facts['gpu_error']}"
        return FoundNode(left=[why], is_sick=True)
    found = {
        "hardware": _hardware(facts["gpus"], lost),
        "mig": {} if lost else _mig(facts["gpus"], facts["boot_layouts"], node.left),
        "runtime": _runtime(facts["runtimes"], node.left),
        "cpusets": _cpusets(facts["cpus"]),
    }
    node.declared = {name: declaration for name, declaration in found.items() if declaration}
    if lost:
        unlisted = (f"the driver does not list the GPU at {card['pci_address']}" for card in facts["unlisted_gpus"])
        causes = "; ".join(filter(None, (facts["gpu_error"], *unlisted)))
        node.left.append(f"it is degraded, so its layouts are not declared: {causes}")
    if facts["mlus"]["pci_addresses"]:
        node.left.append("its MLUs are not declared, as the cards do not show how they are shared. Add farfleet_mlu.")
    if not (node.declared or node.left):
        node.left.append(f"there is nothing to declare, so it is unmanaged: {facts['gpu_error'] or 'it has no GPU.'}")
    elif scheduler := facts["scheduler"]:
        node.declared["scheduler"], node.node_name = {"name": scheduler["name"]}, scheduler["node_name"]
    if facts["competing_managers"] and "mig" in node.declared:
        node.left.append(f"{', '.join(facts['competing_managers'])} also manages its layouts, and is left running.")
    return node


def _hardware(gpus: Sequence[Facts], lost: Sequence[Facts]) -> dict[str, Any]:
    """A lost card is declared too, or its loss would be the declared state. An unknown one is taken to be as GPU 0."""
    by_id = {gpu["pci_device_id"]: gpu for gpu in gpus}
    cards = list(gpus)
    for card in lost:
        known = {"model": card["model"], "mig_capable": True} if card["model"] else next(iter(gpus), None)
        if like := by_id.get(card["pci_device_id"], known):
            cards.append({**card, "model": like["model"], "mig_capable": like["mig_capable"]})
    # A card that the driver does not list has no index, and will get the one that its place on the bus gives it.
    order = "index" if all("index" in card for card in cards) else "pci_address"
    return hardware.capture(sorted(cards, key=lambda card: card[order])) if cards else {}


def _mig(gpus: Sequence[Facts], boot_layouts: Sequence[str], left: list[str]) -> dict[str, Any]:
    """`persist` holds for all of a node's GPUs, so those with a layout for boot cannot be declared with the others."""
    persists = any(gpu["owner"] == MIG_OWNER and gpu["uuid"] in boot_layouts for gpu in gpus)
    chosen = []
    for gpu in (each for each in gpus if each["mig_capable"]):
        if gpu["owner"] not in (None, MIG_OWNER):
            reason = f"it belongs to {gpu['owner'].replace(':', ' ', 1)}. Declare that in farfleet_reconcile."
        elif gpu["mig_enabled"] != gpu["mig_pending"]:
            reason = "its MIG mode has a pending change, so declaring either mode would change the card."
        elif persists and gpu["uuid"] not in boot_layouts:
            reason = (
                "unlike the others, its layout is not restored at boot. To have it restored, add it to farfleet_mig."
            )
        else:
            chosen.append(gpu)
            continue
        left.append(f"GPU {gpu['index']} is not declared: {reason}")
    declared = mig.capture(chosen)
    return declared if persists or not declared else {"persist": False, **declared}


def _runtime(runtimes: Facts, left: list[str]) -> dict[str, Any]:
    engines = [engine for engine in runtimes["engines"] if engine.get("nvidia_runtime")]
    left += [f"{each['name']} could not be read: {each['error']}" for each in runtimes["engines"] if "error" in each]
    if len(engines) > 1:
        names = " and ".join(engine["name"] for engine in engines)
        left.append(f"{names} have the NVIDIA runtime, and farfleet_runtime takes one engine. Choose which.")
    if len(engines) != 1:
        return {}
    return {"engine": engines[0]["name"], "default": engines[0]["default_runtime"] == "nvidia"}


def _cpusets(cpus: Facts) -> dict[str, Any]:
    partitions = [{key: each[key] for key in ("name", "cpus", "isolation")} for each in cpus["partitions"]]
    return {"partitions": partitions} if partitions else {}
