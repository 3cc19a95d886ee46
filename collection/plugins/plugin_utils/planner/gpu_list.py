"""The `--gpus MODEL:N,...` option."""

import math
import re

from ...module_utils.core.errors import InvalidInput
from ...module_utils.hardware.gpu.catalogue import model_named
from ...module_utils.hardware.gpu.model import GpuModel
from ..inputs.hardware import suggest_model
from .inputs import MAX_GPUS, PoolGpu

OFFLINE = "offline"
# For a card whose memory is not known, so that every task is taken to fit on it.
AMPLE_MEMORY_MIB = 2**30
_COUNT = "0*([1-9][0-9]{0,8})"
_FORM = "Write a model and a count of at least 1, such as H100-80GB:8,A30:2."
_WITHOUT_MIG = re.compile(r"(?P<name>[^/]*[^/\s])\s*/no-mig(?:/(?P<gb>[1-9][0-9]{0,3})gb)?", re.IGNORECASE)


def parse_gpu_list(text: str, *, limit: int = MAX_GPUS) -> tuple[PoolGpu, ...]:
    """Return empty GPUs, numbered from 0 on a node called `offline`. `MODEL` alone is one GPU.

    `MODEL:4x8` is four more nodes with eight GPUs each.
    """
    gpus: list[PoolGpu] = []
    for entry in text.split(","):
        parts = re.fullmatch(rf"\s*([^:\s][^:]*?)\s*(?::\s*(?:{_COUNT}\s*[xX]\s*)?{_COUNT}\s*)?", entry)
        if not parts:
            raise InvalidInput(f"{entry!r:.80} is not MODEL:N", where="--gpus", remedy=_FORM)
        model, nodes, count = _model(parts[1]), int(parts[2] or 0), int(parts[3] or 1)
        if len(gpus) + max(nodes, 1) * count > limit:
            raise InvalidInput(f"this is over the limit of {limit:,} GPUs", where="--gpus", remedy="Name fewer GPUs.")
        if nodes:
            first = len({gpu.node for gpu in gpus} - {OFFLINE}) + 1
            gpus += [PoolGpu(f"node-{first + node}", at, model) for node in range(nodes) for at in range(count)]
        else:
            first = sum(gpu.node == OFFLINE for gpu in gpus)
            gpus += [PoolGpu(OFFLINE, first + at, model) for at in range(count)]
    return tuple(gpus)


def _model(text: str) -> GpuModel:
    """A card without MIG has to say so, or a misspelt model would be planned as one."""
    if model := model_named(text):
        return model
    card = _WITHOUT_MIG.fullmatch(text)
    if not card or not text.isprintable():
        if re.search(r"^[0-9]+ ?[x*] ?\w|[x*=] ?[0-9]{1,2}$|^[0-9]+$", text, re.IGNORECASE):
            raise InvalidInput(f"{text!r:.80} is not MODEL:N", where="--gpus", remedy=_FORM)
        remedy = f"{suggest_model(text)} Write a card without MIG as L4/no-mig, or with its memory as L4/no-mig/24gb."
        raise InvalidInput(f"{text!r:.80} is not a known model", where="--gpus", remedy=remedy)
    known = model_named(card["name"])
    usual_mib = known.memory_mib if known else AMPLE_MEMORY_MIB
    memory_mib = math.ceil(int(card["gb"]) * 1e9 / 2**20) if card["gb"] else usual_mib
    return GpuModel(known.key if known else card["name"], memory_mib, ())
