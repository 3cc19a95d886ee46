"""Finds what is valid in a manifest, but is probably not what its author meant."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.catalogue import MODELS, model_named
from ...module_utils.hardware.gpu.model import WHOLE, GpuModel
from ..inputs.hardware import models_like, suggest_model
from ..inputs.manifest import Service, Task
from ..inputs.tables import ANY_MODEL, OTHER_MODELS
from ..inputs.templates import PLACEHOLDER
from .sizes import key_for, resolve_sizes

MOST_WARNINGS = 20
_FOR_ANY = (ANY_MODEL, OTHER_MODELS)
# A cause and its remedy.
Slip = tuple[str, str]
# The keys of a table: its sizes, by model.
Keys = Mapping[str, Sequence[str]]


def slips(tasks: Sequence[Task], services: Sequence[Service], models: Iterable[GpuModel]) -> list[InvalidInput]:
    """Return each warning once, at its first place. Give no `models` where the GPUs are not known."""
    present = list(dict.fromkeys(models))

    @cache
    def of_keys(keys: tuple[tuple[str, tuple[str, ...]], ...]) -> list[Slip]:
        return [*_unmatched_models(dict(keys), present), *_unmatched_sizes(dict(keys), present)]

    places: dict[Slip, list[Callable[[], str]]] = defaultdict(list)
    tables = [(task.seconds, task.where) for task in tasks]
    tables += [({ANY_MODEL: {each.size: 1}} if each.size else each.throughput, each.where) for each in services]
    for table, where in tables:
        for slip in of_keys(tuple((model, tuple(sizes)) for model, sizes in table.items())):
            places[slip].append(where)
    for task in {task.sweep: task for task in reversed(tasks) if task.sweep}.values():
        for slip in dict.fromkeys(_unfilled(task)):
            places[slip].append(task.where)
    return [
        InvalidInput(cause, remedy=remedy, where=first() + (f" and {len(others):,} more" if others else ""))
        for (cause, remedy), (first, *others) in list(places.items())[:MOST_WARNINGS]
    ]


def _unmatched_models(keys: Keys, present: Sequence[GpuModel]) -> Iterator[Slip]:
    """The name of a real card that is not here is no slip, since one manifest may serve several pools."""
    matches = {model.key: key_for(keys, model) for model in present}
    unused = [name for name, key in matches.items() if key in (None, OTHER_MODELS)] if present else list(MODELS)
    for key, sizes in keys.items():
        if key in _FOR_ANY or key in matches.values() or model_named(key) or not unused:
            continue
        # Every card that has MIG is known, so any other has only a `whole`.
        if models_like(key, unused) or (present and set(sizes) != {WHOLE}):
            cause = f"no GPU {'here ' if present else ''}is called {key!r}, so the figures under it are not used"
            yield cause, suggest_model(key, unused)


def _unmatched_sizes(keys: Keys, present: Sequence[GpuModel]) -> Iterator[Slip]:
    for key, sizes in keys.items():
        models = [model for model in present if model.profiles and key_for(keys, model) == key]
        for size in sizes if models else ():
            if any(resolve_sizes([size], 0, model) for model in models):
                continue
            slices = size.partition(".")[0]
            meant = [
                each.name
                for model in models
                for each in model.profiles
                if f"{each.compute_slices}g" == slices
                and not any(name.startswith(f"{slices}.") for name in resolve_sizes(sizes, 0, model))
            ]
            # A table for every model may have sizes that only another pool's cards offer.
            if meant or key not in _FOR_ANY or not any(resolve_sizes([size], 0, model) for model in MODELS.values()):
                names = dict.fromkeys(each.name for model in models for each in model.profiles)
                remedy = f"Did you mean {meant[0]}, or just {slices}?" if meant else f"Use one of: {', '.join(names)}."
                owners = " and ".join(model.key for model in models)
                yield f"{owners} {'has' if len(models) == 1 else 'have'} no {size}, so it is not used", remedy


def _unfilled(task: Task) -> Iterator[Slip]:
    """Find what nearly is a placeholder for a key in the sweep's name."""
    keys = {key.lower(): key for key in re.findall(PLACEHOLDER, task.sweep or "") if f"{{{key}}}" not in task.name}
    text = "\n".join([task.name, *task.command, *(task.trial.command if task.trial else ()), task.dir or ""])
    for dollar, word in re.findall(rf"(\$?){PLACEHOLDER}", f"{text}\n{task.image}"):
        if word in keys.values():
            if dollar and word not in task.env and not re.search(rf"(?<![\w.-]){re.escape(word)}=", text):
                yield (
                    f"${{{word}}} is left for the shell, and nothing sets it",
                    f"For the matrix's value, write {{{word}}}.",
                )
        elif not dollar and (close := get_close_matches(word.lower(), keys, n=1, cutoff=0.75)):
            yield f"{{{word}}} is not a key of `matrix`, so it stays as it is", f"Did you mean {{{keys[close[0]]}}}?"
