"""Says what `init -i` adopted, what it left and why, and what is for the user to decide."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.registry import PREFIX
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, host_list, printable

from .capture import Adoption
from .found import FoundNode
from .variables import Group

SCHEDULER_ADVICE = {
    "kubernetes": "Runs and audits need $KUBECONFIG, ~/.kube/config, or `kubeconfig` in farfleet_scheduler.",
    "slurm": "farfleet drains these nodes with scontrol, as root on each. Check that Slurm lets root do that.",
}
COMMANDS_ADVICE = "Add `drain_command` and `resume_command`. Until then, a change that needs a drain is refused."


def report(adoption: Adoption, to_decide: Iterable[str] = ()) -> str:
    sections = {
        "Adopted": [_adopted(group) for group in adoption.groups],
        "Left out": [*_by_hosts(adoption.nodes, lambda node: node.left), *adoption.settings.left_out],
        "To decide": [*_decisions(adoption), *to_decide],
    }
    return "".join(
        f"{title}:\n" + "".join(f"  {printable(line)}\n" for line in lines or ["Nothing."]) + "\n"
        for title, lines in sections.items()
    )


def _adopted(group: Group) -> str:
    parts = ", ".join(_described(name.removeprefix(PREFIX), value) for name, value in group.variables.items())
    return f"{host_list(group.hosts)}: {parts} (in {group.folder})"


def _described(name: str, value: Mapping[str, Any]) -> str:
    if name == "hardware":
        return " and ".join(f"{each['count']} x {each['model']}" for each in value["gpus"])
    if name == "mig":
        devices = sum(len(each["devices"]) * len(each.get("placements", ())) for each in value["gpus"])
        is_off = all(each.get("enabled") is False for each in value["gpus"])
        return "MIG off" if is_off else counted(devices, "MIG device")
    if name == "cpusets":
        return counted(len(value["partitions"]), "CPU partition")
    return f"the NVIDIA runtime in {value['engine']}" if name == "runtime" else f"the scheduler {value['name']}"


def _by_hosts(nodes: Mapping[str, FoundNode], said: Callable[[FoundNode], Iterable[str]]) -> list[str]:
    """Say each thing once, for all the hosts that it is true of."""
    hosts = defaultdict(list)
    for host, node in nodes.items():
        for text in dict.fromkeys(said(node)):
            hosts[text.removeprefix(f"{host}: ")].append(host)
    return [f"{host_list(names)}: {text}" for text, names in hosts.items()]


def _decisions(adoption: Adoption) -> Iterator[str]:
    nodes, copied = adoption.nodes, adoption.copied
    schedulers = [group for group in adoption.groups if f"{PREFIX}scheduler" in group.variables]
    for group in schedulers:
        name = group.variables[f"{PREFIX}scheduler"]["name"]
        yield f"The scheduler {name}, in {group.folder}: {SCHEDULER_ADVICE.get(name, COMMANDS_ADVICE)}"
    yield from _by_hosts(nodes, lambda node: (f"settle this before the first run: {it}" for it in node.obstacles))
    if schedulers:
        yield "To let a change drain nodes, add `farfleet_allow: [drain]`. Until then, such a change is refused."
    if sick := [host for host, node in nodes.items() if node.is_sick]:
        yield f"{host_list(sick)}: after the repair, add the node to a group of like nodes, or declare its layouts."
    yield from _fewer_cards(nodes)
    if fleeting := [host for host, node in nodes.items() if node.declared.get("mig", {}).get("persist") is False]:
        yield f"{host_list(fleeting)}: to have the layouts restored at boot, turn on `persist` in farfleet_mig."
    if not copied.sets_on_fault:
        yield "Runs skip a sick or busy node. To have them stop, change farfleet_on_fault in inventory/group_vars/all/."
    if pinned := [host for host, values in copied.pinned.items() if any("/" in str(it) for it in values.values())]:
        yield f"{host_list(pinned)}: connection variables in inventory/host_vars/ name paths that every clone needs."
    if copied.has_plain_secret:
        yield "The inventory has passwords in plain text. Encrypt them with ansible-vault before you commit."
    yield from adoption.settings.needed


def _fewer_cards(nodes: Mapping[str, FoundNode]) -> Iterator[str]:
    """A card that has left the bus leaves no trace, except that its node has fewer than most of its kind."""
    kinds: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, node in nodes.items():
        if len(gpus := node.declared.get("hardware", {}).get("gpus", ())) == 1:
            kinds[gpus[0]["model"]][gpus[0]["count"]].append(host)
    for model, by_count in kinds.items():
        usual = max(by_count, key=lambda number: (len(by_count[number]), number))
        for number in sorted(each for each in by_count if each < usual):
            yield (
                f"{host_list(by_count[number])}: found {number} x {model}, where others have {usual}. "
                "If a card is missing, correct the count in farfleet_hardware."
            )
