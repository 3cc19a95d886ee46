"""The summary of one host: what differs, and whether a run would drain it or refuse."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ansible_collections.farfleet.node.plugins.module_utils.concerns.mlu.model import SMLU_MODES
from ansible_collections.farfleet.node.plugins.module_utils.core.steps import OptIn
from ansible_collections.farfleet.node.plugins.module_utils.registry import CONCERNS, PREFIX
from ansible_collections.farfleet.node.plugins.plugin_utils.concerns.reconcile.declaration import is_absent
from ansible_collections.farfleet.node.plugins.plugin_utils.inputs.context import POLICY_OPTIONS
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.nodes import Line, NodeSummary

from .declarations import changed_options, entry_words, workload_lines
from .gpus import GpuComparison
from .hosts import Host, Unread

CHANGES, REFUSED, SETTINGS, SAME = "to change", "would be refused", "with new settings only", "unchanged"
ADDED, REMOVED, UNDER_REPAIR = "added", "removed", "under repair"
# Options that say how a run goes about it. Changing one changes nothing on the node.
RUN_OPTIONS = (*POLICY_OPTIONS, "busy_timeout", "pause_services", "rollout_timeout", "wait", "gpus", "mig_parted")
# What a change to each concern needs only in some states of the node.
MAY_NEED = {
    "cpusets": {OptIn.DRAIN: "if running work would lose CPUs", OptIn.DAEMON_RELOAD: "if containers use its GPUs"},
    "runtime": {OptIn.RESTART: "if the engine must restart under running containers"},
    "mlu": {OptIn.RESTART: "if the mode changes under pods that hold MLUs"},
    "scheduler_config": {OptIn.TAKEOVER: "if the file is there and farfleet did not write it"},
    "pull": {OptIn.DAEMON_RELOAD: "if the timer changes while containers use its GPUs"},
}
NO_OPT_IN = "a job of its scheduler may hold what this destroys. To opt in, add drain to farfleet_allow."


@dataclass(frozen=True)
class HostDiff:
    summary: NodeSummary
    # False where the capacity may lack some of its devices, on either side.
    is_counted: bool
    needs_drain: bool = False
    lacks_opt_in: bool = False


@dataclass
class Comparer:
    # A pool's hosts share their workload, which is compared once.
    _workload_lines: dict[tuple[int, int], list[Line]] = field(default_factory=dict)

    def compare(self, before: Host | None, after: Host | None, name: str) -> HostDiff:
        old, new = before or Host(name), after or Host(name)
        gpus = GpuComparison.of(old, new)
        has_layouts = all((gpu.now or not before) and (gpu.after or not after) for gpu in gpus.changes)
        is_counted = gpus.is_complete and has_layouts
        if after is None:
            leaving = tuple(replace(gpu, after=None) for gpu in gpus.changes)
            words = "no longer in the inventory; the node keeps what it has, and its slices leave the capacity"
            return HostDiff(NodeSummary(name, REMOVED, leaving, (Line("host", words),)), is_counted)
        options = {each: changed_options(each, old, new) for each in dict.fromkeys([*new.declared, *old.declared])}
        changes = [*self._changes(old, new, options, gpus)]
        summary = NodeSummary(name, SAME, tuple(gpus.changes), tuple(changes), tuple(_bookkeeping(old, new)))
        if new.repair:
            waiting = [
                Line("waits", "its declarations have changed, and are applied once farfleet_under_repair is removed")
            ]
            differs = summary.changing_gpus or any(line.label != "under_repair" for line in changes)
            notes = [Line("repair", new.repair), *(waiting if differs and before else [])]
            return HostDiff(summary.untouched(UNDER_REPAIR, notes), is_counted)
        acting = [each for each, changed in options.items() if _acts(each, changed, new)]
        draining = _disrupting(old, new, gpus) if "scheduler" in new.declared else set()
        lacks_opt_in = not _allows(new, draining, OptIn.DRAIN)
        refusals = [*([NO_OPT_IN] if lacks_opt_in else []), *(_undrainable(new) if draining else ())]
        has_new_work = any(line.label in ("services", "tasks") for line in changes)
        if refusals or before is None:
            state = REFUSED if refusals else ADDED
        elif acting or summary.changing_gpus or gpus.may_disrupt or has_new_work or summary.bookkeeping or old.repair:
            state = CHANGES
        else:
            state = CHANGES if gpus.disrupting else SETTINGS if changes else SAME
        doubts = [*gpus.doubts, *_doubts(old, new, gpus, acting, bool(draining))]
        notes = [*(Line("refused", each) for each in refusals), *(Line("unknown", each) for each in doubts)]
        summary = replace(summary, state=state, is_drained=bool(draining) and not refusals, notes=tuple(notes))
        return HostDiff(summary, is_counted, bool(draining), lacks_opt_in)

    def _changes(
        self, old: Host, new: Host, options: Mapping[str, Mapping[str, str]], gpus: GpuComparison
    ) -> Iterator[Line]:
        yield from (Line("GPUs", fact) for fact in gpus.facts)
        for name, changed in options.items():
            yield from (Line(name, text) for key, text in changed.items() if not _is_told_below(name, key, old, new))
            kubeconfigs = [host.kubeconfigs.get(name) for host in (old, new)]
            if all(kubeconfigs) and kubeconfigs[0] != kubeconfigs[1] and "kubeconfig" not in changed:
                yield Line(name, "the kubeconfig file has changed")
        is_shown = gpus.is_complete and any(gpu.differs for gpu in gpus.changes) and not gpus.may_disrupt
        if new.entries and not is_shown and entry_words(old.entries) != entry_words(new.entries):
            yield from [Line("mig", f"was {entry_words(old.entries)}")] if old.entries else ()
            yield Line("mig", f"now {entry_words(new.entries)}")
        if new.workload and "reconcile" not in old.unread:
            key = id(old.workload), id(new.workload)
            if key not in self._workload_lines:
                self._workload_lines[key] = workload_lines(old.workload, new.workload)
            yield from self._workload_lines[key]


def _is_told_below(name: str, key: str, old: Host, new: Host) -> bool:
    """Layouts and inline tasks have words of their own, where they can be read."""
    if name in old.unread | new.unread:
        return False
    is_inline = all(isinstance(host.options(name).get("workload"), dict) for host in (old, new))
    return (name, key) == ("mig", "gpus") or (key == "workload" and is_inline)


def _bookkeeping(old: Host, new: Host) -> Iterator[Line]:
    if new.share and (not old.share or replace(old.share, figures=new.share.figures) != new.share):
        yield Line("reconcile", "store its share of the new plan")


def _acts(name: str, changed: Mapping[str, str], new: Host) -> bool:
    """Whether a run would do something on the node for this variable's change."""
    is_converged = name in CONCERNS and CONCERNS[name].role and name in new.declared
    return bool(is_converged) and any(key.partition(".")[0] not in RUN_OPTIONS for key in changed)


def _disrupting(old: Host, new: Host, gpus: GpuComparison) -> set[str]:
    """Return the concerns whose change is sure to need a drain, where there is a scheduler."""
    modes = [host.options("mlu").get("mode") for host in (old, new) if not is_absent(host.options("mlu"))]
    switches_smlu = len({mode in SMLU_MODES for mode in modes if isinstance(mode, str)}) > 1
    return gpus.disrupting | ({"mlu"} if switches_smlu else set())


def _allows(host: Host, concerns: Collection[str], opt_in: OptIn) -> bool:
    """By `farfleet_allow`, or by each concern's own `allow`. One that cannot be read counts, and is marked anyway."""

    def gives(allow: object) -> bool:
        listed = allow if isinstance(allow, list) else [allow]
        return any(each == opt_in.value or isinstance(each, Unread) for each in listed)

    return gives(host.declared.get("allow")) or all(gives(host.options(each).get("allow")) for each in concerns)


def _undrainable(host: Host) -> Iterator[str]:
    scheduler = host.options("scheduler")
    name = scheduler.get("name")
    if isinstance(name, str) and name not in ("kubernetes", "slurm") and "drain_command" not in scheduler:
        yield f"farfleet has no drain built in for {name}. Add drain_command and resume_command."


def _doubts(old: Host, new: Host, gpus: GpuComparison, acting: list[str], is_drained: bool) -> Iterator[str]:
    if old.repair:
        yield "it was under repair and left alone, so it may not match the revision"
    for name in sorted(new.unread):
        yield f"{PREFIX}{name} cannot be read in full here, so a change in that part may be missed"
    if "scheduler" not in new.declared:
        if gpus.disrupting or gpus.may_disrupt:
            yield "no scheduler is declared, so it is not drained; a run refuses to destroy a slice that is busy"
    elif gpus.may_disrupt and not is_drained:
        is_allowed = _allows(new, tuple(name for name in ("mig", "reconcile") if name in new.declared), OptIn.DRAIN)
        outcome = "drained" if is_allowed else "refused, for lack of the opt-in drain,"
        yield f"it is {outcome} if an instance is destroyed or a MIG mode changes"
    for concern in acting:
        conditions = dict(MAY_NEED.get(concern, {}))
        if concern == "labels" and _evicting_taints(new) - _evicting_taints(old):
            conditions[OptIn.DRAIN] = "if the NoExecute taint would evict pods"
        for opt_in, condition in conditions.items():
            given = "which it has" if _allows(new, (concern,), opt_in) else "which it lacks"
            yield f"{concern} needs the opt-in {opt_in.value}, {given}, {condition}"


def _evicting_taints(host: Host) -> set[str]:
    taints = host.options("labels").get("taints")
    listed = taints if isinstance(taints, list) else []
    return {repr(each) for each in listed if isinstance(each, dict) and each.get("effect") == "NoExecute"}
