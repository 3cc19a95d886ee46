"""Turns a host's survey into its part of the summary."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...module_utils.core.errors import Failure
from ...module_utils.core.steps import Disruption, OptIn, Step
from ...module_utils.registry import CONCERNS
from ..summary.nodes import Line, NodeSummary
from ..summary.steps import BOOKKEEPING, step_lines
from ..summary.wording import some
from .clusters import ClusterFindings
from .gpu_offers import RESTART_PLUGIN
from .survey import Survey

# The actions that a GPU's slices, now and after, already show.
SHAPING = {"set_mode", "create_instance", "create_device", "destroy_instance", "destroy_device"}
# These steps name a node's own pods or UUIDs, which would keep like nodes apart. -v shows them whole.
IN_GENERAL = {
    "generate_cdi": "generate the CDI specification",
    RESTART_PLUGIN: "restart its device plugin, to list its devices again",
}
HARMS = {
    Disruption.DAEMON_RELOAD: "reloads systemd",
    Disruption.GPU_RESET: "may reset the GPU",
    Disruption.REBOOT: "reboots the node",
}
NAMED_WORK = 4
UNDER_REPAIR = "under repair"
UNFINISHED = "An earlier run began a change on this node and did not end it."


def planned(survey: Survey, found: ClusterFindings, *, stops: bool) -> NodeSummary:
    """Return what site.yml is about to do with a host. `survey` has the cluster's side added."""
    if survey.repair:
        return under_repair(survey)
    if survey.problems:
        notes = failure_notes([*survey.failures, *survey.refusals], survey.host)
        if survey.is_skipped and not stops:
            whole = summary_of(survey, "to skip", notes)
            return whole.untouched(whole.state, whole.notes)
        state = "refused" if all(each.is_refusal for each in survey.problems) else "failed"
        return summary_of(survey, state, notes, is_drained=survey.needs_drain)
    if not (survey.differs or found.is_unfinished):
        return summary_of(survey, "unchanged" if survey.declared else "unmanaged")
    notes = [*busy_notes(survey, found.work), *([Line("unfinished", UNFINISHED)] if found.is_unfinished else [])]
    return summary_of(survey, "to change", notes, is_drained=survey.needs_drain)


def under_repair(survey: Survey) -> NodeSummary:
    return NodeSummary(survey.host, UNDER_REPAIR, notes=(Line("reason", survey.repair or ""),))


def summary_of(survey: Survey, state: str, notes: Iterable[Line] = (), *, is_drained: bool = False) -> NodeSummary:
    reshaped = {f"GPU {gpu.index}" for gpu in survey.layouts if gpu.differs}
    # Several concerns may each plan the same step, such as installing the boot unit.
    steps: dict[tuple[str, str], tuple[str, Step]] = {}
    for name in CONCERNS:
        for step in survey.steps(name):
            steps.setdefault((step.target, step.summary), (name, step))
    routine = [(name, step) for name, step in steps.values() if _is_routine(step, reshaped)]
    routine += [(name, step) for name, step in steps.values() if step.action in IN_GENERAL]
    notable = [
        (name, replace(step, summary=IN_GENERAL.get(step.action, step.summary)))
        for name, step in steps.values()
        if not _is_routine(step, reshaped)
    ]
    found = (*(() if is_drained else _kept_notes(survey)), *notes)
    # A refusal may have named the fault already.
    found += tuple(Line("degraded", each) for each in survey.degraded if not any(each in note.text for note in found))
    return NodeSummary(
        survey.host, state, survey.layouts, _lines(survey, notable), _lines(survey, routine), is_drained, found
    )


def failure_notes(failures: Iterable[Failure], host: str) -> list[Line]:
    """The host's name is left out, so that like failures are told once."""
    return [
        Line("refused" if failure.is_refusal else "error", line)
        for failure in failures
        for line in str(failure).removeprefix(f"{host}: ").splitlines()
    ]


def busy_notes(survey: Survey, scheduled: Sequence[str] = ()) -> Iterator[Line]:
    """`scheduled` is the work that a drain would evict, or wait for."""
    in_use = [f"{step.target}, {occupant}" for step in survey.steps() for occupant in step.occupants]
    if work := list(dict.fromkeys([*scheduled, *in_use])):
        yield Line("busy", some(work, NAMED_WORK, separator="; "))


def _kept_notes(survey: Survey) -> Iterator[Line]:
    """Name the busy instances of the GPUs whose layout changes, but only if no step could end their jobs."""
    may_harm = any(step.needs or step.occupants or step.disruption in HARMS for step in survey.steps())
    if may_harm or survey.problems:
        return
    staying = {
        (gpu.index, f"{each.profile}@{each.start}")
        for gpu in survey.layouts
        if gpu.differs and gpu.after
        for each in gpu.after.slices
    }
    for gpu, placement, processes in survey.busy_instances:
        if (gpu, placement) in staying:
            yield Line("keep", f"{placement} on GPU {gpu}, in use by {some(processes, NAMED_WORK)}")


def _is_routine(step: Step, reshaped: set[str]) -> bool:
    if step.disruption in HARMS:
        return False
    return step.action in BOOKKEEPING or (step.action in SHAPING and step.target in reshaped)


def _lines(survey: Survey, steps: Sequence[tuple[str, Step]]) -> tuple[Line, ...]:
    scheduler = survey.membership.scheduler
    names = [survey.host, scheduler.node_name] if scheduler else [survey.host]
    return step_lines([(concern, step.target, _described(step)) for concern, step in steps], names)


def _described(step: Step) -> str:
    opt_ins = [opt_in.value for opt_in in step.needs if opt_in is not OptIn.DRAIN]
    remarks = [HARMS.get(step.disruption, ""), f"needs {', '.join(opt_ins)}" if opt_ins else ""]
    return step.summary + (f" ({'; '.join(filter(None, remarks))})" if any(remarks) else "")
