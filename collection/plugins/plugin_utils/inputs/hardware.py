"""Checks `farfleet_hardware`, and prepares it for the node."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

from ...module_utils.core.declared_hardware import VARIABLE, DeclaredHardware
from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.catalogue import MODELS, model_named
from . import schemas
from .documents import Document, Place


def declared_hardware(variable: Callable[[str], Any]) -> DeclaredHardware | None:
    """Before Ansible 2.19, a template that yields none gives empty text."""
    value = variable(VARIABLE)
    if value is None or value == "":
        return None
    document = Document(value, VARIABLE)
    schemas.require_valid("hardware", document)
    return parse(value, document.locate)


def parse(value: Mapping[str, Any], locate: Callable[[Place], str]) -> DeclaredHardware:
    """`value` has passed the schema."""
    for position, entry in enumerate(value["gpus"]):
        if model_named(entry["model"]) is None and "mig" not in entry:
            raise InvalidInput(
                f"{entry['model']!r:.80} is not a known model",
                where=locate(["gpus", position, "model"]),
                remedy=f"{suggest_model(entry['model'])} For any other card, say whether it has `mig`.",
            )
    gpus = tuple(entry["model"] for entry in value["gpus"] for _ in range(entry.get("count", 1)))
    uuids = tuple(value.get("uuids", ()))
    if uuids and len(uuids) != len(gpus):
        raise InvalidInput(
            f"the number of UUIDs is {len(uuids)}, and `gpus` has {len(gpus)}",
            where=locate(["uuids"]),
            remedy="List every GPU in the order of `nvidia-smi -L`, or leave `uuids` out.",
        )
    return DeclaredHardware(gpus, uuids, value.get("mlus"))


def suggest_model(text: str, keys: Collection[str] = MODELS) -> str:
    """Return advice for a name that is none of these models'."""
    like = models_like(text, keys)
    if len(like) == 1:
        return f"Did you mean {like[0]}?"
    return f"{'Say which' if like else 'Use one of'}: {', '.join(like or keys)}."


def models_like(text: str, keys: Collection[str]) -> list[str]:
    """Return the models that a name may be meant for. Another number is another card, so H200 is not like H100."""
    words = _words(text)
    series = [key for key in keys if _series(key) <= words]
    if series:
        most = max(len(_words(key) & words) for key in series)
        return [key for key in series if len(_words(key) & words) == most]
    # A bare series, such as A10, is a card that farfleet does not know.
    if re.fullmatch(r"[a-z]{1,2}[0-9]+[a-z]?", text, re.IGNORECASE):
        return []
    by_lower_case = {key.lower(): key for key in keys}
    return [by_lower_case[close] for close in get_close_matches(text.lower(), by_lower_case, n=1, cutoff=0.8)]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", name.lower())) | set(re.findall(r"[a-z]+[0-9]+", name.lower()))


def _series(key: str) -> set[str]:
    """Return the words of a model's name up to its number, such as those of H100 or RTX-PRO-6000."""
    return _words(re.split(r"(?<=[0-9])-", key.removeprefix("NVIDIA "))[0])
