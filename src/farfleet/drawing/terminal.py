"""A compact chart of slices against time. It reads without colour."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan

from .labels import gpu_name, seconds
from .palette import colour_of
from .short_names import ShortNames

_MOST_GPUS_BY_SLICE = 4
_MOST_ROWS = 16
_LEVELS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class TerminalChart:
    """With a few GPUs, each memory slice has a row. With many, each GPU or group has a row that shows its load."""

    gpus: Sequence[GpuPlan]
    # The time at the right edge, to give two charts one scale. By default, the end of the last task.
    horizon: float = 0.0

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        gpus = [gpu for gpu in self.gpus if gpu.end]
        horizon = self.horizon or max((gpu.end for gpu in gpus), default=0.0)
        if not horizon:
            return
        by_slice = len(gpus) <= _MOST_GPUS_BY_SLICE
        group_size = math.ceil(len(gpus) / _MOST_ROWS)
        groups = [gpus[at : at + group_size] for at in range(0, len(gpus), group_size)]
        names = [gpu_name(group[0]) + (f" +{len(group) - 1}" if len(group) > 1 else "") for group in groups]
        margin = min(max(map(cell_len, names), default=0), options.max_width // 3) + (4 if by_slice else 1)
        width = max(min(options.max_width, 120) - margin, 10)
        short = ShortNames.of(gpus if by_slice else ())
        for name, group in zip(names, groups, strict=True):
            if by_slice:
                for row, bar in enumerate(_slice_rows(group[0], horizon, width, short)):
                    yield Text.assemble(set_cell_size("" if row else name, margin - 4), f"{row:3} ", bar)
            else:
                yield Text.assemble(set_cell_size(name, margin), (_load_bar(group, horizon, width), "cyan"))
        legend = "memory slices; · is free" if by_slice else "height is the share of slices at work"
        axis = "0" + legend.center(width - 1 - len(seconds(horizon))) + seconds(horizon)
        yield Text(" " * margin + axis, style="dim", no_wrap=True)


def _slice_rows(gpu: GpuPlan, horizon: float, width: int, short: ShortNames) -> Iterator[Text]:
    def column(time: float) -> int:
        return round(min(time, horizon) / horizon * width)

    for row in range(gpu.slices):
        bar, drawn = Text(no_wrap=True), 0
        for instance in sorted((each for each in gpu.instances if row in each.slices), key=lambda each: each.ready_at):
            style = f"black on {colour_of(instance.profile)}"
            is_taken = instance.create_at is None or instance.service
            spans = [(0.0, instance.ready_at, instance.service or "busy", "reverse dim")] if is_taken else []
            for start, end, name, look in spans + [(run.start, run.end, run.name, style) for run in instance.tasks]:
                left, right = max(column(start), drawn), column(end)
                if right > left:
                    label = short.fit(name, right - left - 1) if row == instance.start else ""
                    bar.append("·" * (left - drawn), "dim")
                    bar.append(set_cell_size(f"│{label}{'░' * width}", right - left), look)
                    drawn = right
        yield bar.append("·" * (width - drawn), "dim")


def _load_bar(gpus: Sequence[GpuPlan], horizon: float, width: int) -> str:
    full = [0.0] * width
    for gpu in gpus:
        # A card with eight memory slices has seven compute slices, so it is fully loaded with seven in use.
        usable = 7 if gpu.slices == 8 else gpu.slices
        for instance in gpu.instances:
            part = (min(instance.slices.stop, usable) - instance.start) / usable / len(gpus)
            for run in instance.tasks:
                left, right = run.start / horizon * width, run.end / horizon * width
                for cell in range(int(left), min(math.ceil(right), width)):
                    full[cell] += part * (min(right, cell + 1) - max(left, cell))
    return "".join(_LEVELS[round(min(part, 1) * (len(_LEVELS) - 1))] for part in full)
