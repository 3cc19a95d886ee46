"""Checks what hosts share: workloads, their committed plans, and MLU device plugins."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.share import PoolPlan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import FarfleetError, InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.hardware.gpu.catalogue import current_key
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.mlu import groups
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile import plan_file
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.declaration import is_absent
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.pools import PoolTerms, form_pools
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.workload import Workload
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.documents import Place, read_document
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.manifest import Manifest, read_manifest
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.tables import model_identity
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.guesses import with_guesses
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.inputs import PoolGpu
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.sizes import misfits
from ansible_collections.farfleet.node.plugins.plugin_utils.planner.slips import slips

from .adapter.inventory import Inventory
from .demand import unserved
from .findings import Findings, Level, flatten
from .hosts import CheckedHost
from .spellings import check_inline_manifest

VARIABLE = "farfleet_reconcile"
REPLAN = "Run `farfleet plan -i INVENTORY --out FILE`, or site.yml, and commit the plan."


def check_workloads(hosts: Sequence[CheckedHost], inventory: Inventory | None, findings: Findings) -> None:
    """`inventory` is None for a single variables file; a pool's other hosts are then unknown."""
    by_name = {host.name: host for host in hosts}
    terms = [
        PoolTerms.of(host.name, declaration, plan_file.path_of(declaration, host.find_file, host.folders))
        for host in hosts
        if (declaration := host.valid_declaration("reconcile")) and not is_absent(declaration)
    ]
    read = cache(read_manifest)
    plan_files: dict[str, str] = {}
    for pool in form_pools(terms, inventory.groups if inventory else {}):
        members = [by_name[each.host] for each in pool.terms]
        others = set(pool.hosts).difference(each.host for each in pool.terms)
        faults = list(pool.faults({name for name in others if "reconcile" not in by_name[name].unverified}, plan_files))
        for fault in faults:
            findings.error(fault.cause, fault.remedy, by_name[fault.host].locate("reconcile", fault.option), fault.host)
        has_all_hosts = not faults and not others and (inventory.is_complete if inventory else not pool.first.group)
        try:
            _check_pool(members, has_all_hosts, bool(inventory), read, findings)
        except FarfleetError as error:
            findings.errors(members[0].with_line(each, VARIABLE) for each in flatten([error]))


def check_mlu_groups(hosts: Sequence[CheckedHost], findings: Findings) -> None:
    by_name = {host.name: host for host in hosts}
    plugin_hosts = []
    for host in hosts:
        if options := host.valid_declaration("mlu"):
            scheduler = host.variable("farfleet_scheduler") or {}
            cluster = {key: scheduler[key] for key in ("kubeconfig", "context") if key in scheduler}
            nodes = [scheduler.get("node_name", host.name)]
            plugin_hosts.append(groups.PluginHost(host.name, {"nodes": nodes, **cluster, **options}))
    for name, error in groups.conflicts(groups.assign(plugin_hosts)).items():
        findings.error(error.cause, error.remedy, by_name[name].locate("mlu"), name)


def _check_pool(
    members: Sequence[CheckedHost],
    has_all_hosts: bool,
    has_inventory: bool,
    read: Callable[[Path], Manifest],
    findings: Findings,
) -> None:
    first = members[0]
    declaration = first.variable(VARIABLE)
    is_pulled = any(
        host.variable("farfleet_pull") and not is_absent(host.variable("farfleet_pull")) for host in members
    )
    if isinstance(declaration["workload"], str):
        findings.files.add(first.find_file(declaration["workload"]))
    workload = Workload.load(declaration, first.find_file, read, pulled=is_pulled)
    check_inline_manifest(first, findings)
    marked = [host.name for host in members if host.is_under_repair]
    working = [host for host in members if not host.is_under_repair]
    if not working:
        return
    # With `mode: run`, a host under repair keeps its tasks, so the rest need not have room for them.
    planned = working if workload.options.static else members
    # Without an inventory, `--gpus` gives the GPUs of the whole pool.
    knows_gpus = (has_all_hosts or not has_inventory) and all(host.gpus is not None for host in planned)
    models = [gpu.model for host in planned for gpu in _usable_gpus(host)] if knows_gpus else []
    for slip in slips(workload.tasks, workload.services, models):
        findings.add(Level.WARNING, first.with_line(slip, VARIABLE))
    if knows_gpus:
        _check_fit(workload, planned, marked if workload.options.static else (), findings)
    path = None
    with suppress(InvalidInput):
        path = first.find_file(declaration["plan"]) if "plan" in declaration else None
    if path and (plan := plan_file.read(path)):
        findings.files.add(path)
        if not (has_all_hosts and has_inventory):
            findings.unchecked("whether this plan is current depends on hosts that were not checked", path)
            return
        for place, cause, host in _staleness(plan, workload, planned, marked):
            findings.error(f"this plan is stale: {cause}", REPLAN, read_document(path).locate(place), host)
    elif is_pulled and has_inventory and (len(members) > 1 or "plan" in declaration):
        remedy = REPLAN if "plan" in declaration else f"Name a file in `plan`. {REPLAN}"
        cause = "hosts in pull mode take their layouts from a committed plan, and there is none"
        findings.error(cause, remedy, first.locate("reconcile", "plan"))


def _check_fit(workload: Workload, members: Sequence[CheckedHost], left_out: Sequence[str], findings: Findings) -> None:
    without = f"with {', '.join(left_out)} under repair, " if left_out else ""
    gpus = [gpu for host in members for gpu in _usable_gpus(host)]
    for host in members:
        devices = host.variable(VARIABLE).get("devices")
        for position, device in enumerate(devices if isinstance(devices, list) else ()):
            if isinstance(device, int) and device >= len(host.gpus or ()):
                cause = f"there is no GPU {device} among the {len(host.gpus or ())} declared"
                findings.error(
                    cause,
                    "Correct the index, which starts at 0, or the cards in `farfleet_hardware`.",
                    host.locate("reconcile", "devices", position),
                    host.name,
                )
    if not gpus:
        raise InvalidInput(f"{without}the declared hardware leaves the pool no GPU", remedy="List GPUs in `devices`.")
    # With `mode: run` too, a host under repair serves no replica.
    serving = [gpu for host in members if not host.is_under_repair for gpu in _usable_gpus(host)]
    found = [*unserved(workload.services, serving, ""), *misfits(with_guesses(workload.tasks, gpus), gpus)]
    errors = (InvalidInput(without + each.cause, where=each.where, remedy=each.remedy) for each in found)
    findings.errors(members[0].with_line(error, VARIABLE) for error in errors)


def _usable_gpus(host: CheckedHost) -> list[PoolGpu]:
    """Return the GPUs that the workload may use. All count if `devices` has UUIDs, which only the node can match."""
    devices, claimed = host.variable(VARIABLE).get("devices"), _claimed_by_mig(host)
    declared = (host.variable("farfleet_scheduler") or {}).get("mig_strategy")
    strategy: Any = declared if declared in ("none", "single") else "mixed"
    return [
        PoolGpu(host.name, index, model, strategy=strategy)
        for index, model in enumerate(host.gpus or ())
        if (model.profiles and index not in claimed if devices is None else index in (_indices(devices) or [index]))
        and devices != []
    ]


def _indices(devices: Any) -> list[int] | None:
    return devices if isinstance(devices, list) and all(isinstance(device, int) for device in devices) else None


def _claimed_by_mig(host: CheckedHost) -> set[int]:
    declaration = host.valid_declaration("mig") or {}
    entries = [] if is_absent(declaration) else declaration.get("gpus", [])
    return {
        index
        for entry in entries
        if "device_filter" not in entry
        for index in (range(len(host.gpus or ())) if entry["devices"] == "all" else _indices(entry["devices"]) or ())
    }


def _is_mig_claim_known(host: CheckedHost) -> bool:
    """Only the node can match a UUID, a PCI address or a filter."""
    declaration = host.valid_declaration("mig") or {}
    if "mig" in host.unverified or "mig_parted" in declaration:
        return False
    entries = declaration.get("gpus", [])
    return all(
        "device_filter" not in each and (each["devices"] == "all" or _indices(each["devices"])) for each in entries
    )


def _staleness(
    plan: PoolPlan, workload: Workload, members: Sequence[CheckedHost], marked: Sequence[str]
) -> Iterator[tuple[Place, str, str | None]]:
    by_name = {host.name: host for host in members}
    for name in sorted(by_name.keys() ^ plan.stamps.keys()):
        left = "it gives tasks to a host that is under repair" if name in marked else "hosts have left the pool"
        yield ["hosts"], "hosts have joined the pool" if name in by_name else left, name
    if by_name.keys() != plan.stamps.keys():
        return
    basis = workload.basis(list(by_name), marked)
    outdated = next((name for name, stamp in plan.stamps.items() if stamp.basis != basis and name not in marked), None)
    if outdated:
        yield ["hosts", outdated, "basis"], "the manifest or the settings have changed", None
        return
    planned: dict[str, dict[int, str]] = defaultdict(dict)
    for gpu in plan.gpus:
        planned[gpu.node][gpu.index] = gpu.model
    for host in members:
        if host.name not in marked and (cause := _hardware_change(host, planned[host.name])):
            yield ["gpus"], cause, host.name


def _hardware_change(host: CheckedHost, planned: Mapping[int, str]) -> str | None:
    devices = host.variable(VARIABLE).get("devices")
    for index, model in planned.items():
        declared = host.gpus[index].key if host.gpus and index < len(host.gpus) else "no such GPU"
        if host.gpus is not None and model_identity(current_key(declared)) != model_identity(current_key(model)):
            return f"it was made for {model} as GPU {index}, and farfleet_hardware has {declared}"
        if index in _claimed_by_mig(host) or index not in (_indices(devices) or [index]):
            return f"it uses GPU {index}, which is no longer the workload's"
    is_certain = devices == "all" or _indices(devices) or (devices is None and _is_mig_claim_known(host))
    added = [gpu.index for gpu in _usable_gpus(host) if gpu.index not in planned] if is_certain else []
    return f"it lacks GPU {added[0]}" if added else None
