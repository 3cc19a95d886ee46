"""Fits tasks' names into a chart's bars, keeping the parts by which they differ."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from rich.cells import cell_len

from ansible_collections.farfleet.node.plugins.module_utils.concerns.reconcile.plans.plan import GpuPlan

# A number, a word, or any other character.
_PART = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?|[^\W\d_]+|.", re.DOTALL)
_CUT = "…"


class ShortNames:
    """A part matters where names that are alike up to it go on differently. Those parts alone tell them all apart."""

    def __init__(self, names: Iterable[str]) -> None:
        self._following: dict[str, set[str]] = defaultdict(set)
        for name in set(names):
            for part in _PART.finditer(name):
                self._following[name[: part.start()]].add(part[0])
            self._following[name].add("")

    @classmethod
    def of(cls, gpus: Iterable[GpuPlan]) -> "ShortNames":
        return cls(run.name for gpu in gpus for instance in gpu.instances for run in instance.tasks)

    def fit(self, name: str, width: int) -> str:
        if cell_len(name) <= width:
            return name
        found = list(_PART.finditer(name))
        parts, rivals = [each[0] for each in found], [self._following[name[: each.start()]] for each in found]
        kept = {at for at in range(len(parts)) if len(rivals[at]) > 1} or {0}
        if cell_len(_joined(parts, kept)) > width:
            return _squeezed([(parts[at], rivals[at]) for at in sorted(kept)], width)
        # Spare room goes to what leads up to each part, such as the `seed` of `seed3`, and then to the rest.
        distances = {at: min((each - at for each in kept if each >= at), default=at) for at in range(len(parts))}
        last = max(kept)
        for at in sorted(distances, key=lambda at: (at > last, distances[at], -at)):
            if (at - 1 if at > last else at + 1) in kept and cell_len(_joined(parts, kept | {at})) <= width:
                kept.add(at)
        return _joined(parts, kept)


def _joined(parts: list[str], kept: Collection[int]) -> str:
    cuts = (part if at in kept else _CUT * (at == 0 or at - 1 in kept) for at, part in enumerate(parts))
    return "".join(cuts)


def _squeezed(differing: list[tuple[str, set[str]]], width: int) -> str:
    """Shorten the words. If that is not enough, keep the end, where a sweep's neighbours differ."""
    text = ""
    for letters in range(max(width, 1), 0, -1):
        text = _CUT.join(_telling(part, rivals, letters) for part, rivals in differing)
        if cell_len(text := re.sub(f"{_CUT}+", _CUT, text)) <= width:
            return text
    while text and cell_len(text) > width:
        text = text[1:]
    return text


def _telling(part: str, rivals: set[str], letters: int) -> str:
    """Return about that many letters of a word, among them the first that no rival shares. A number stays whole."""
    if len(part) <= letters or not part.isalpha():
        return part
    others = rivals - {part}
    shared = next(
        (at for at in range(len(part)) if not any(each.startswith(part[: at + 1]) for each in others)), len(part)
    )
    if shared < max(letters - 1, 1):
        return part[: letters - 1] + _CUT if letters > 1 else part[0]
    start = min(shared, len(part) - max(letters - 1, 1))
    return (_CUT + part[start:])[:letters] if letters > 1 else part[start]
