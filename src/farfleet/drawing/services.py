"""A plan's services for the terminal: their replicas, a picture of the cards, and what the layout takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType, group
from rich.table import Column, Table
from rich.text import Text

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import (
    GpuPlan,
    PlannedInstance,
    ServiceFigures,
)
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import counted, host_list, printable

from .cards import box
from .labels import gpu_name
from .palette import colour_of, size_of

MOST_ROWS = 24
# Seven letters for each of eight memory slices.
BAR = 56


@group()
def services_report(figures: ServiceFigures, gpus: Sequence[GpuPlan]) -> Iterator[RenderableType]:
    serving = [gpu for gpu in gpus if gpu.replicas]
    yield from (_replicas(serving), Text(), _picture(serving), Text())
    replicas = counted(sum(len(gpu.replicas) for gpu in serving), "replica")
    quality = "optimal" if figures.gpus == figures.lower_bound else f"lower bound {figures.lower_bound:,}"
    busy = figures.gpus - len(serving)
    others = f" ({busy:,} with other work only)" if busy > 0 else ""
    yield Text(f"{replicas} on {counted(figures.gpus, 'GPU')}{others}, {quality}", style="bold")
    if figures.destroyed:
        is_least = figures.destroyed == figures.destroyed_bound
        least = "the fewest possible" if is_least else f"lower bound {figures.destroyed_bound:,}"
        yield Text(f"Destroys {counted(figures.destroyed, 'instance')} ({least}) on {host_list(figures.disrupted)}.")
    else:
        yield Text("Destroys no instance.")
    if figures.drained:
        yield Text(f"Needs a drain of {host_list(figures.drained)}.")
    yield Text(f"`prefer: fewest_gpus` would free {counted(figures.would_free, 'GPU')}.")


def _replicas(gpus: Sequence[GpuPlan]) -> Table:
    profiles: dict[str, Counter[str]] = defaultdict(Counter)
    for replica in (each for gpu in gpus for each in gpu.replicas):
        profiles[replica.service or ""][replica.profile] += 1
    table = Table.grid(Column(overflow="fold", style="bold"), Column(overflow="fold"), padding=(0, 2))
    for name in sorted(profiles)[:MOST_ROWS]:
        sizes = ", ".join(f"{count:,} x {profile}" for profile, count in sorted(profiles[name].items()))
        table.add_row(Text(printable(name)), Text(sizes))
    if len(profiles) > MOST_ROWS:
        table.add_row("...", f"and {counted(len(profiles) - MOST_ROWS, 'more service')}")
    return table


def _picture(gpus: Sequence[GpuPlan]) -> Table:
    """Like GPUs share a row."""
    alike: dict[object, list[GpuPlan]] = defaultdict(list)
    for gpu in gpus:
        alike[gpu.model, tuple((str(each), _label(each)) for each in gpu.layout)].append(gpu)
    is_mixed = len({gpu.model for gpu in gpus}) > 1
    table = Table.grid(Column(overflow="fold"), Column(no_wrap=True), padding=(0, 1))
    for first, *rest in list(alike.values())[:MOST_ROWS]:
        name = gpu_name(first) + (f" +{len(rest):,}" if rest else "")
        table.add_row(Text(f"{name} {first.model}" if is_mixed else name), Text.assemble(*_segments(first)))
    if hidden := sum(map(len, list(alike.values())[MOST_ROWS:])):
        table.add_row("...", f"and {counted(hidden, 'more GPU')}; `farfleet plan --json` lists every GPU.")
    return table


def _segments(gpu: GpuPlan) -> Iterator[tuple[str, str]]:
    width, drawn = BAR, 0
    for each in gpu.layout:
        left, right = (width * edge // gpu.slices for edge in (each.start, each.slices.stop))
        label = printable(_label(each))
        yield "." * (left - drawn), "dim"
        look = colour_of(each.profile) if each.service else "dim"
        yield box([f"{label} {size_of(each.profile)}", label], right - left), look
        drawn = right
    yield "." * (width - drawn), "dim"


def _label(instance: PlannedInstance) -> str:
    is_busy = instance.ready_at == float("inf")
    return instance.service or ("tasks" if instance.tasks else "busy" if is_busy else "idle")
