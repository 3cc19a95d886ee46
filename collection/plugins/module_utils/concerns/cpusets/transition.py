"""The order of steps that takes slices from what they are to what is wanted. It does no I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.steps import Step
from ...hardware.cpu.cpulist import render
from ...hardware.cpu.partitions import Isolation, Partition
from .slices import Slice, cpus_and_memory

# An exclusive partition is opened to other work before it moves, and closed afterwards.
OPEN, CLOSE = "open_partition", "close_partition"


@dataclass(frozen=True)
class SliceStep(Step):
    # What the slice is afterwards; None once it is removed.
    partition: Partition | None = None


def transition(present: Mapping[str, Slice], wanted: Sequence[Partition]) -> list[SliceStep]:
    """Give up CPUs before taking any: an overlap, however brief, invalidates an exclusive partition for good."""
    by_slice = {partition.slice: partition for partition in wanted}
    removals = [SliceStep("remove_partition", name, "remove it") for name in present if name not in by_slice]
    changing = [(present[each.slice], each) for each in wanted if not present[each.slice].matches(each)]
    shrinks, openings, moves, rest = [], [], [], []
    for old, new in sorted(changing, key=lambda pair: pair[1].keeps_others_out):
        gives_up = old.cgroup is not None and bool(old.cpus - new.cpus)
        if gives_up and new.cpus < old.cpus and old.mode == new.isolation.kernel_name:
            shrinks.append(_step(old, new))
        elif gives_up:
            if old.mode != "member":
                summary = f"open CPUs {render(old.cpus)} to other work"
                openings.append(SliceStep(OPEN, old.name, summary, partition=_shared(old.as_partition())))
            moves.append(_step(old, _shared(new)))
            if new.keeps_others_out:
                rest.append(SliceStep(CLOSE, old.name, f"make it {new.isolation.value}", partition=new))
        else:
            rest.append(_step(old, new))
    return [*openings, *shrinks, *removals, *moves, *rest]


def _step(old: Slice, new: Partition) -> SliceStep:
    if old.cgroup is None:
        summary = f"create it, {new.isolation.value}, on {cpus_and_memory(new)}"
        return SliceStep("create_partition", old.name, summary, partition=new)
    return SliceStep("update_partition", old.name, " and ".join(_differences(old, new)), partition=new)


def _differences(old: Slice, new: Partition) -> Iterator[str]:
    moved = not old.has_properties(new)
    if moved:
        instead = f" in place of CPUs {render(old.cpus)}" if old.cpus - new.cpus else ""
        yield f"give it {cpus_and_memory(new)}{instead}"
    if old.mode != new.isolation.kernel_name and (new.keeps_others_out or not old.cpus - new.cpus):
        yield f"make it {new.isolation.value} (the kernel has it as `{old.mode}`)"
    elif not moved:
        yield "write its unit files again" if old.is_granted(new) else f"claim {cpus_and_memory(new)} again"


def _shared(partition: Partition) -> Partition:
    return replace(partition, isolation=Isolation.SHARED)
