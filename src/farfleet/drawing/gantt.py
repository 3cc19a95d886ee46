"""A Gantt chart of memory slices against time, as SVG or PNG."""

from __future__ import annotations

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan
from ansible_collections.farfleet.node.plugins.module_utils.core.errors import InvalidInput
from ansible_collections.farfleet.node.plugins.module_utils.core.host import write_atomically
from ansible_collections.farfleet.node.plugins.plugin_utils.summary.wording import spoken

from .labels import LONG, gpu_name, horizons
from .palette import DARK_GREY, LIGHT_GREY, colour_of, size_of
from .short_names import ShortNames

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RECONFIGURING, _EARLIER_WORK = "create or destroy", "earlier work"
_GREYS = {_RECONFIGURING: DARK_GREY, _EARLIER_WORK: LIGHT_GREY}
# In inches.
# A host's or a workload's name may have these, and an SVG file may not.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_WIDTH, _TALLEST_GPU, _LINE_HEIGHT, _LETTER_WIDTH = 11.0, 2.6, 0.115, 0.062
# The part of each GPU's row that is left blank, to set it off from the next.
_GAP = 0.12
_TICK_MINUTES, _MOST_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720), 10


class _Bar(NamedTuple):
    kind: str
    left: float
    right: float
    top: float
    bottom: float
    label: str = ""


def chart_format(path: Path) -> str:
    """Return `svg` or `png`. Commands call this first, to refuse a wrong name before they plan or run anything."""
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in ("svg", "png"):
        raise InvalidInput("a chart is SVG or PNG", where=str(path), remedy="End the name in .svg or .png.")
    return suffix


def write_gantt(panels: Mapping[str, Sequence[GpuPlan]], path: Path) -> None:
    """Draw a panel under each title."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    kind = chart_format(path)
    rows = sum(max(len(gpus), 1) for gpus in panels.values())
    row_height = min(_TALLEST_GPU, max(9 / rows, min(0.22, 30 / rows)))
    ends = horizons(panels)
    is_shared = len({*ends.values()}) == 1
    # A name with dollar signs is not a formula. The fixed salt makes the same plan give the same SVG file.
    style = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "farfleet", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(_WIDTH, rows * row_height + 0.75 + 0.35 * len(panels)), layout="constrained")
        ratios = [max(len(gpus), 1) for gpus in panels.values()]
        grid = figure.subplots(len(panels), sharex=is_shared, squeeze=False, height_ratios=ratios)[:, 0]
        kinds: set[str] = set()
        short = ShortNames.of(gpu for gpus in panels.values() for gpu in gpus)
        for axes, (title, gpus) in zip(grid, panels.items(), strict=True):
            axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
            kinds |= _draw(axes, gpus, ends[title], row_height, short)
            if not is_shared or axes is grid[-1]:
                _label_time(axes, ends[title])
        keys = [Patch(color=_colour(each), label=each) for each in sorted(kinds)]
        figure.legend(handles=keys, loc="outside lower center", ncols=max(len(keys), 1), frameon=False)
        content = BytesIO()
        figure.savefig(content, format=kind, dpi=130, metadata={"Date": None, "Creator": None} if kind == "svg" else {})
    drawn = content.getvalue()
    write_atomically(path, _NOT_XML.sub("\ufffd", drawn.decode()).encode() if kind == "svg" else drawn)


def _label_time(axes: Axes, horizon: float) -> None:
    """On a long plan the ticks fall on round minutes or hours."""
    if horizon < LONG:
        axes.set_xlabel("seconds")
        return
    days = math.ceil(horizon / 86400 / _MOST_TICKS)
    step = 60 * next((each for each in _TICK_MINUTES if horizon / 60 <= each * _MOST_TICKS), days * 1440)
    ticks = range(0, int(horizon) + 1, step)
    axes.set_xticks(ticks, [spoken(each) if each else "0" for each in ticks])


def _colour(kind: str) -> str:
    return _GREYS.get(kind) or colour_of(kind)


def _bars(gpus: Sequence[GpuPlan], horizon: float) -> Iterator[_Bar]:
    for row, gpu in enumerate(gpus):
        for instance in gpu.instances:
            top, bottom = (_y_position(row, gpu, edge) for edge in (instance.start, instance.slices.stop))
            if instance.service:
                yield _Bar(size_of(instance.profile), 0, horizon, top, bottom, instance.service)
            elif instance.create_at is not None:
                yield _Bar(_RECONFIGURING, instance.create_at, instance.ready_at, top, bottom)
            elif instance.ready_at:
                yield _Bar(_EARLIER_WORK, 0, min(instance.ready_at, horizon), top, bottom)
            if instance.destroy_at is not None and instance.gone_at is not None:
                yield _Bar(_RECONFIGURING, instance.destroy_at, instance.gone_at, top, bottom)
            for run in instance.tasks:
                yield _Bar(size_of(instance.profile), run.start, run.end, top, bottom, run.name)


def _y_position(row: int, gpu: GpuPlan, memory_slice: float) -> float:
    return row + _GAP / 2 + (1 - _GAP) * memory_slice / gpu.slices


def _draw(axes: Axes, gpus: Sequence[GpuPlan], horizon: float, row_height: float, short: ShortNames) -> set[str]:
    """Return the kinds of bar that were drawn."""
    from matplotlib.collections import PolyCollection

    corners = defaultdict(list)
    for kind, left, right, top, bottom, label in _bars(gpus, horizon):
        corners[kind].append([(left, top), (right, top), (right, bottom), (left, bottom)])
        letters = int((right - left) / horizon * (_WIDTH - 1.8) / _LETTER_WIDTH)
        if label and letters >= min(cell_len(label), 4) and (bottom - top) * row_height >= _LINE_HEIGHT:
            shown = short.fit(label, letters)
            axes.text((left + right) / 2, (top + bottom) / 2, shown, ha="center", va="center_baseline", fontsize=7.5)
    edge = min(0.7, row_height * 1.4)
    for kind, boxes in corners.items():
        width = 0 if kind == _RECONFIGURING else edge
        axes.add_collection(PolyCollection(boxes, facecolor=_colour(kind), edgecolor="white", linewidth=width))
    axes.set(xlim=(0, horizon * 1.005), ylim=(max(len(gpus), 1), 0))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.axvline(max((gpu.end for gpu in gpus), default=0.0), color=DARK_GREY, linewidth=0.8, linestyle=":")
    if len(gpus) == 1:
        slices = range(gpus[0].slices)
        axes.set_yticks([_y_position(0, gpus[0], each + 0.5) for each in slices], map(str, slices))
        axes.set_ylabel(f"{gpus[0].model} memory slice")
    else:
        rows = range(0, len(gpus), math.ceil(0.16 / row_height))
        between = "\n" if row_height > 0.4 else "  "
        names = [f"{gpu_name(gpus[row])}{between}{gpus[row].model}" for row in rows]
        axes.set_yticks([row + 0.5 for row in rows], names, fontsize=8)
    return set(corners)
